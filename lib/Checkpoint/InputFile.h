// An open file of a checkpoint.
#pragma once

#include "runtime/system/Bytes.h"
#include "runtime/system/Files.h"

#include <span>

namespace moec {

/// Reads at an offset and maps nothing, so the file never counts as this process's memory.
class InputFile {
public:
  /// Throws for the stub that Git LFS leaves in place of a file.
  explicit InputFile(std::filesystem::path filePath);

  const std::filesystem::path &path() const { return name; }
  moert::Bytes size() const { return bytes; }

  /// Fills `to` or throws. Any number of threads may read at once.
  void read(moert::Bytes offset, std::span<std::byte> to) const;
  std::string text(moert::Bytes offset, moert::Bytes count) const;

private:
  std::filesystem::path name;
  moert::File file;
  moert::Bytes bytes;
};

} // namespace moec
