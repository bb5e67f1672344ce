// Byte-level vocabularies spell a printable byte as that code point, and the 68 others as U+0100
// onwards.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moert {

std::string spell(std::string_view bytes);

/// None if it has other letters, as an added token that is listed in the vocabulary may.
std::optional<std::string> unspell(std::string_view spelling);

} // namespace moert
