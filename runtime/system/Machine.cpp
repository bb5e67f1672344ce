// Limits from the kernel and from cgroups, versions 1 and 2.
#include "runtime/system/Machine.h"

#include <tbb/info.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

namespace moert {
namespace {

namespace fs = std::filesystem;

/// This process's version 2 group and its ancestors: a limit on any of them holds.
std::vector<fs::path> controlGroups() {
  std::vector<fs::path> groups{"/sys/fs/cgroup"};
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);)
    if (line.starts_with("0::/"))
      for (const fs::path &part : fs::path(line.substr(4)))
        groups.push_back(groups.back() / part);
  return groups;
}

/// The file's number at `index`; 0 for "max", a negative number or no such file.
Bytes readLimit(const fs::path &file, int index = 0) {
  std::ifstream stream(file);
  std::int64_t value = 0;
  for (int i = 0; i <= index; ++i)
    if (!(stream >> value))
      return 0;
  return std::max<std::int64_t>(value, 0);
}

} // namespace

unsigned usableThreads() {
  Bytes threads = tbb::info::default_concurrency();
  const auto limit = [&](Bytes quota, Bytes period) {
    if (quota > 0 && period > 0)
      threads = std::clamp<Bytes>(quota / period, 1, threads);
  };
  limit(readLimit("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
        readLimit("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  for (const fs::path &group : controlGroups())
    limit(readLimit(group / "cpu.max"), readLimit(group / "cpu.max", 1));
  return threads;
}

Bytes usableMemory() {
  Bytes memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const auto limit = [&](const fs::path &file) {
    if (const Bytes bytes = readLimit(file))
      memory = std::min(memory, bytes);
  };
  limit("/sys/fs/cgroup/memory/memory.limit_in_bytes");
  for (const fs::path &group : controlGroups())
    limit(group / "memory.max");
  return memory;
}

} // namespace moert
