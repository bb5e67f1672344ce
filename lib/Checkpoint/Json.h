// Parsing the JSON of a checkpoint, which comes from strangers.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

namespace moec {

/// Throws, naming `file`, unless the text is an object of modest depth.
nlohmann::json parseObject(std::string_view text, const std::filesystem::path &file);

/// Throws if these bytes are the stub that Git leaves in place of a large file.
void refuseLfsPointer(std::string_view bytes, const std::filesystem::path &file);

} // namespace moec
