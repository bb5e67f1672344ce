// The kernels, compiled for the host.
#include "runtime/device/kernels/Library.h"

namespace moert {

KernelLibrary simulatedKernels() { return {sim::stepCalls, sim::handshakeCall}; }

} // namespace moert
