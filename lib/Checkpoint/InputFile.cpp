// Files through pread.
#include "InputFile.h"

#include "runtime/system/Error.h"

#include <unistd.h>

#include <cstring>

namespace moec {

using moert::Bytes;
using moert::Error;

InputFile::InputFile(std::filesystem::path filePath) : name(std::move(filePath)) {
  if (std::filesystem::is_other(name))
    throw Error("{}: is a pipe or a device; save it as a file first", name.string());
  file = moert::openFile(name, "rbe");
  bytes = std::filesystem::file_size(name);
  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  if (bytes >= kLfsPointer.size() && text(0, kLfsPointer.size()) == kLfsPointer)
    throw Error("{}: is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
                name.string());
}

void InputFile::read(Bytes offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count =
        pread(fileno(file.get()), to.data(), to.size(), static_cast<off_t>(offset));
    if (count <= 0)
      throw Error("{}: cannot read it: {}", name.string(),
                  count < 0 ? std::strerror(errno) : "it has shrunk since it was opened");
    offset += count;
    to = to.subspan(count);
  }
}

std::string InputFile::text(Bytes offset, Bytes count) const {
  std::string result(count, '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

} // namespace moec
