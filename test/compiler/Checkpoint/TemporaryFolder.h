// A fixture with a folder of its own, for tests of files and of the errors that name them.
#pragma once

#include "runtime/system/Error.h"
#include "runtime/system/Files.h"

#include <gmock/gmock.h>

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

class TemporaryFolder : public testing::Test {
protected:
  TemporaryFolder() {
    std::string name = testing::TempDir() + "moec test XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~TemporaryFolder() override { std::filesystem::remove_all(folder); }

  std::filesystem::path save(const std::string &name, std::string_view bytes) const {
    std::filesystem::create_directories((folder / name).parent_path());
    moert::writeFile(folder / name, bytes);
    return folder / name;
  }

  std::filesystem::path folder;
};

/// Calls `read` with the path of a file in memory, which is quick enough for thousands of rounds.
auto withFile(std::string_view bytes, const auto &read) {
  const moert::File file(fdopen(memfd_create("test", 0), "w"));
  EXPECT_EQ(write(fileno(file.get()), bytes.data(), bytes.size()), std::ssize(bytes));
  return read(fmt::format("/dev/fd/{}", fileno(file.get())));
}

/// Matches a function that throws an error with all these parts in its message.
template <class... Parts>
auto failsWith(const Parts &...parts) {
  return testing::ThrowsMessage<moert::Error>(testing::AllOf(testing::HasSubstr(parts)...));
}
