// Runs the base on the runtime's own kernel, and scores its products.
#include "moec/Quantize/Scores.h"

#include "moec/Quantize/RunKernel.h"
#include "runtime/formats/SplitExperts.h"

#include <tbb/parallel_for.h>

#include <cmath>

namespace moec {

using namespace moert;

std::vector<std::vector<float>> residualScores(const ParamsT &params, std::uint32_t rows,
                                               const void *q, const void *routes,
                                               const void *scales, const void *gateUp) {
  const Pages products = runKernel(Kernel::SplitRoute, params, rows, {q, routes, scales, gateUp});
  const SplitLayout layout(params.neurons, params.width, 0, 0, params.limit > 0);
  const Activation activation{params.limit};
  const float levelsPerRms = levelsPerRmsOf(params.bits);
  std::vector<std::vector<float>> scores(rows);
  tbb::parallel_for(size_t{0}, scores.size(), [&](size_t row) {
    const std::byte *input =
        static_cast<const std::byte *>(q) + row * rotatedRowBytes(params.width);
    const float energy = reinterpret_cast<const Int8Trailer *>(input + layout.width)->energy;
    for (size_t slot = row * params.top; slot < (row + 1) * params.top; ++slot) {
      const Route route = static_cast<const Route *>(routes)[slot];
      const float *a = reinterpret_cast<float *>(products.data()) + slot * 2 * layout.neurons;
      const float *u = a + layout.neurons;
      const auto scale = [&](NeuronRow which, size_t neuron) {
        return static_cast<const float *>(scales)[layout.scaleIndex(route.expert, which) + neuron];
      };
      for (size_t n = 0; n < params.neurons; ++n) {
        const float gate = activation.gate(a[n]), slope = activation.slope();
        const NeuronScores score =
            neuronScores(gate, activation.up(u[n]), 1 / (1 + std::exp(-slope * gate)),
                         route.gate * scale(DownRow, n), scale(GateRow, n), scale(UpRow, n), energy,
                         levelsPerRms, slope);
        for (const float value : score.rows)
          scores[row].push_back(value);
      }
    }
  });
  return scores;
}

} // namespace moec
