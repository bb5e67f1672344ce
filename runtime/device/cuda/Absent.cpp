// Stands where the CUDA device would, in a build without it.
#include "runtime/device/Device.h"
#include "runtime/system/Error.h"

namespace moert {

std::unique_ptr<Device> openCuda(const DeviceOptions &) {
  throw Error("this build has no CUDA; configure it with -DMOEC_CUDA=ON, or use --device cpu");
}

} // namespace moert
