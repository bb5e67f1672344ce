// Hessians through oneDNN, and their Cholesky factors through Eigen.
//
// With H = L L^T the cost e H e^T is the sum over j of (L[j][j] e[j] + sum of L[i][j] e[i], i >
// j)^2. Going from the last input to the first, term j is least when its weight is rounded as if it
// were larger by the sum of e[i] L[i][j] / L[j][j]. This is GPTQ, without inverting H.
#include "moec/Quantize/Hessian.h"

#include "runtime/system/Error.h"

#include <Eigen/Cholesky>
#include <dnnl.h>
#include <tbb/parallel_for_each.h>

#include <algorithm>

namespace moec {
namespace {

/// Of the median diagonal entry, added to all: it bounds how far feedback can move a weight.
constexpr float kDamping = 0.02F;
/// The diagonal is better known than the rest, and counts for this many more samples an input.
constexpr float kPriorSamplesPerInput = 1.5F;

/// With this many samples, the inputs' costs count half, in their logarithms.
constexpr float kCostSamples = 8;

/// The median of the inputs that were ever non-zero, or 1 if none was.
float typicalDiagonal(const Matrix &hessian) {
  std::vector<float> seen;
  for (const float value : hessian.diagonal())
    if (value >= std::numeric_limits<float>::min())
      seen.push_back(value);
  if (seen.empty())
    return 1;
  const auto middle = seen.begin() + std::ssize(seen) / 2;
  std::ranges::nth_element(seen, middle);
  return *middle;
}

} // namespace

Matrix hessianOf(const MatrixView &inputs) {
  // Fixed, so that sums do not depend on the number of threads.
  constexpr Eigen::Index kTile = 256;
  const Eigen::Index size = inputs.cols();
  Matrix hessian = Matrix::Zero(size, size);
  if (inputs.rows() == 0)
    return hessian;
  std::vector<std::pair<Eigen::Index, Eigen::Index>> lowerTiles;
  for (Eigen::Index top = 0; top < size; top += kTile)
    for (Eigen::Index left = 0; left <= top; left += kTile)
      lowerTiles.emplace_back(top, left);
  tbb::parallel_for_each(lowerTiles, [&](const auto &corner) {
    const auto [top, left] = corner;
    const Eigen::Index rows = std::min(kTile, size - top), columns = std::min(kTile, size - left);
    if (dnnl_sgemm('T', 'N', rows, columns, inputs.rows(), 1, inputs.data() + top, size,
                   inputs.data() + left, size, 0, &hessian(top, left), size) != dnnl_success)
      throw std::bad_alloc();
    if (top != left)
      hessian.block(left, top, columns, rows) = hessian.block(top, left, rows, columns).transpose();
  });
  return hessian;
}

Feedback feedbackFor(Matrix hessian, size_t samples) {
  const Eigen::Index size = hessian.rows();
  hessian /= typicalDiagonal(hessian);
  hessian.diagonal() *=
      1 + kPriorSamplesPerInput * static_cast<float>(size) / static_cast<float>(samples + 1);
  hessian.diagonal().array() += kDamping;

  // The prior bounds the condition number of H scaled to a unit diagonal, so floats are enough.
  Eigen::Map<Eigen::MatrixXf> lower(hessian.data(), size, size);
  const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> inPlace(lower);
  if (inPlace.info() != Eigen::Success || !lower.diagonal().allFinite())
    throw moert::Error("its inputs overflow on the calibration text; check the checkpoint with "
                       "--quality exact");
  const float trust = static_cast<float>(samples) / (static_cast<float>(samples) + kCostSamples);
  Feedback feedback(size);
  for (Eigen::Index to = 0; to < size; ++to) {
    const Eigen::Index within = to % static_cast<Eigen::Index>(Feedback::kBlock);
    feedback.cost(to) =
        std::pow(lower.row(to).segment(to - within, within + 1).squaredNorm(), trust);
    const float inverse = 1 / lower(to, to);
    for (Eigen::Index from = to + 1; from < size; ++from)
      feedback.at(from, to) = lower(from, to) * inverse;
  }
  return feedback;
}

Feedback rotatedFeedbackFor(const MatrixView &inputs) {
  return feedbackFor(rotateRows(transposed(rotateRows(hessianOf(inputs)))), inputs.rows());
}

} // namespace moec
