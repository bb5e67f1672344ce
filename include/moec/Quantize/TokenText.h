// A text as tokens, to be cut into sequences.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <span>

namespace moec {

/// Owns nothing.
struct TokenText {
  TokenText(const std::ranges::contiguous_range auto &all,
            std::span<const std::uint32_t> start = {})
      : tokens(all), start(start) {}

  size_t size() const { return tokens.size(); }

  /// Of the sequence of `length` tokens that is cut from `first` on. A model that was trained with
  /// start tokens needs them in each, where they take the place of the text's own.
  std::uint32_t at(size_t first, size_t length, size_t position) const {
    return position < std::min(start.size(), length / 2) ? start[position]
                                                         : tokens[first + position];
  }

  std::span<const std::uint32_t> tokens, start;
};

} // namespace moec
