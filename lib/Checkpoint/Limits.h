// What a checkpoint's headers may hold. Each limit is far above any real model's need.
#pragma once

#include "runtime/system/Bytes.h"

namespace moec {

/// Of a JSON file or a header. This is the limit of safetensors' reference implementation.
inline constexpr moert::Bytes kMaxHeaderBytes = 100'000'000;
/// In one header. Each takes many times more memory than its bytes in the file.
inline constexpr size_t kMaxValues = 10'000'000;
/// Of lists and objects. Copying and printing them recurse.
inline constexpr size_t kMaxDepth = 64;
/// In one file.
inline constexpr size_t kMaxTensors = 1'000'000;
inline constexpr size_t kMaxRank = 8;
/// In one tensor. Sizes in bytes, and their sums, then cannot overflow.
inline constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 40;

} // namespace moec
