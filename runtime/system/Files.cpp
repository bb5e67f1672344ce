// Files through stdio.
#include "runtime/system/Files.h"

#include "runtime/system/Error.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace moert {

File openFile(const std::filesystem::path &path, const char *mode) {
  if (std::filesystem::is_directory(path))
    throw Error("{}: is a folder, not a file", path.string());
  File file(std::fopen(path.c_str(), mode));
  if (!file)
    throw Error("{}: {}", path.string(), std::strerror(errno));
  return file;
}

std::string readFile(const std::filesystem::path &path) {
  const File file = openFile(path, "rb");
  std::string bytes;
  std::array<char, 65536> chunk{};
  while (!std::feof(file.get())) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()))
      throw Error("{}: cannot read it: {}", path.string(), std::strerror(errno));
  }
  return bytes;
}

std::string readText(const std::filesystem::path &path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string bytes = readFile(path);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    throw Error("{}: is UTF-16; save it as UTF-8", path.string());
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < bytes.size();
       ++i)
    if (bytes[i] != '\r' || bytes[i + 1] != '\n')
      text += bytes[i];
  return text;
}

void writeFile(const std::filesystem::path &path, std::string_view bytes) {
  const File file = openFile(path, "wb");
  if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0)
    throw Error("{}: cannot write it: {}", path.string(), std::strerror(errno));
}

} // namespace moert
