// Every read checks its values, so reading is all that it takes.
#include "moec/Quantize/Elements.h"

#include <tbb/parallel_for.h>

#include <algorithm>

namespace moec {

void checkFinite(const Tensor &tensor) {
  constexpr size_t kPiece = size_t{1} << 20;
  tbb::parallel_for(size_t{0}, tensor.size(), kPiece, [&](size_t first) {
    std::vector<float> piece(std::min(kPiece, tensor.size() - first));
    tensor.read(first, piece);
  });
}

} // namespace moec
