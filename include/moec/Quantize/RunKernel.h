// Running one of the runtime's kernels outside any plan.
#pragma once

#include "runtime/plan/Plan.h"
#include "runtime/system/Pages.h"

namespace moec {

/// `inputs` are the kernel's first operands, as runtime/plan/Signature.h lists them. Returns its
/// first result. Uses as many threads as the caller's TBB arena has.
moert::Pages runKernel(moert::Kernel kernel, const moert::ParamsT &params, std::uint32_t tokens,
                       std::initializer_list<const void *> inputs);

} // namespace moec
