// Opening, reading and writing files, with errors that name them.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace moert {

struct CloseFile {
  void operator()(std::FILE *file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

File openFile(const std::filesystem::path &path, const char *mode);

std::string readFile(const std::filesystem::path &path);

/// A file that a person saved: without its byte order mark, and with LF for CRLF.
std::string readText(const std::filesystem::path &path);

/// Returns once the bytes are on disk.
void writeFile(const std::filesystem::path &path, std::string_view bytes);

} // namespace moert
