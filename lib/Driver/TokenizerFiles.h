// Giving a compiled model its tokenizer, in the one format that the runtime reads.
#pragma once

#include <filesystem>

namespace moec {

/// `from` is a folder, a config in one, or a GGUF. If it has no tokenizer, a synthetic model gets
/// one whose tokens are the 256 bytes.
void copyTokenizer(const std::filesystem::path &from, const std::filesystem::path &to,
                   bool isSynthetic);

} // namespace moec
