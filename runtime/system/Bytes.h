// Sizes in bytes, and how they are shown to people.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace moert {

using Bytes = std::uint64_t;

/// Decimal units: "1.2 GB".
inline std::string formatBytes(Bytes bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 1e9)
    return fmt::format("{:.2f} GB", value / 1e9);
  if (value >= 1e6)
    return fmt::format("{:.1f} MB", value / 1e6);
  if (value >= 1e3)
    return fmt::format("{:.1f} kB", value / 1e3);
  return fmt::format("{} bytes", bytes);
}

} // namespace moert
