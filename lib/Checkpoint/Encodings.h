// The ways in which files store numbers.
#pragma once

#include "runtime/plan/Plan.h"

namespace moec {

/// Values come in blocks, each of which can be decoded alone.
struct Encoding {
  std::string_view name;
  size_t blockElements, blockBytes;
  /// A type that holds every decoded value exactly.
  moert::Element element;
  void (*decode)(const std::uint8_t *from, size_t blocks, float *to);
};

/// Null if there is none of this name.
const Encoding *encodingNamed(std::string_view name);

} // namespace moec
