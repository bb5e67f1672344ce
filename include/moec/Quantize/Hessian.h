// How much each error of a row of weights costs on the inputs seen, and the feedback that follows.
#pragma once

#include "moec/Quantize/Matrix.h"
#include "moec/Quantize/Rounding.h"

namespace moec {

/// The sum of x^T x over the rows x: errors e in a row of weights cost e H e^T.
Matrix hessianOf(const MatrixView &inputs);

/// The feedback that keeps that cost low. The fewer `samples` the Hessian comes from, the less it
/// is trusted; with none, there is no feedback.
Feedback feedbackFor(Matrix hessian, size_t samples);

/// The feedback for rotated rows of weights that multiply these inputs.
Feedback rotatedFeedbackFor(const MatrixView &inputs);

} // namespace moec
