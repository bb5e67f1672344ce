// The tokens that calibration runs, as one prefill batch.
#pragma once

#include "moec/Quantize/TokenText.h"
#include "runtime/plan/Launch.h"

#include <string_view>

namespace moec {

/// Running the model is half of a compile's time, in proportion to this.
inline constexpr size_t kMaxCalibrationTokens = 8192;

/// Prose, code, mathematics and chat, in several languages.
std::string_view defaultCalibrationText();

/// Cuts tokens into sequences of up to 512, or `context` if that is less. Of more than 8,192 tokens
/// it takes sequences spread evenly. Every row is an output.
std::vector<moert::BatchRow> calibrationBatch(TokenText text, std::uint32_t context);

} // namespace moec
