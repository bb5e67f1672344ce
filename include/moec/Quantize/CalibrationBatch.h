// The tokens that calibration runs, as one prefill batch.
#pragma once

#include "runtime/plan/Launch.h"

#include <span>
#include <string_view>

namespace moec {

/// Prose, code, mathematics and chat, in several languages.
std::string_view defaultCalibrationText();

/// Cuts tokens into sequences of up to 512, or `context` if that is less. Of more than 8,192 tokens
/// it takes sequences spread evenly. Every row is an output.
std::vector<moert::BatchRow> calibrationBatch(std::span<const std::uint32_t> tokens,
                                              std::uint32_t context);

} // namespace moec
