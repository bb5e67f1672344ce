// A token's index in the vocabulary.
#pragma once

#include <cstdint>

namespace moert {

using Token = std::uint32_t;

} // namespace moert
