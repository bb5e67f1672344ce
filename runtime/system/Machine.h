// What this process may use of the machine, container limits included.
#pragma once

#include "runtime/system/Bytes.h"

namespace moert {

/// Cores, within the affinity mask and the cgroup's CPU quota.
unsigned usableThreads();

/// Physical memory, within the cgroup's limit.
Bytes usableMemory();

} // namespace moert
