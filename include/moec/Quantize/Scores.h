// The scores by which the runtime chooses critical rows, which its kernels do not keep.
#pragma once

#include "runtime/plan/Plan.h"

namespace moec {

/// [row][route][neuron][NeuronRow], from the constants and the first four operands of SplitRoute.
std::vector<std::vector<float>> residualScores(const moert::ParamsT &params, std::uint32_t rows,
                                               const void *q, const void *routes,
                                               const void *scales, const void *gateUp);

} // namespace moec
