// Parsing and checking a safetensors header.
#include "moec/Checkpoint/Safetensors.h"

#include "Json.h"
#include "Stored.h"
#include "runtime/system/Error.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace moec {
namespace {

using moert::Bytes;
using moert::Error;
using moert::formatBytes;
using nlohmann::json;

/// The limit of the format's reference implementation.
constexpr Bytes kMaxHeaderBytes = 100'000'000;
/// Keeps sums of offsets, and every dimension as a signed number, from overflowing.
constexpr std::uint64_t kMaxNumber = std::uint64_t{1} << 60;

/// The offsets count from the end of the header.
struct Entry {
  std::string name;
  std::vector<std::int64_t> shape;
  const Encoding *encoding;
  Bytes begin, end;
};

Entry parseEntry(const std::string &name, const json &fields, const std::filesystem::path &file) {
  const auto malformed = [&](std::string_view cause) {
    return Error("{}: tensor {} {}; download the file again", file.string(), name, cause);
  };
  const auto numbers = [&](const char *key) {
    const auto list = fields.find(key);
    if (list == fields.end() || !list->is_array() ||
        !std::ranges::all_of(*list, [](const json &number) {
          return number.is_number_unsigned() && number.get<std::uint64_t>() <= kMaxNumber;
        }))
      throw malformed(fmt::format("has no valid {}", key));
    return list->get<std::vector<std::int64_t>>();
  };

  const auto type = fields.find("dtype");
  if (type == fields.end() || !type->is_string())
    throw malformed("has no valid dtype");
  const Encoding *encoding = encodingNamed(type->get<std::string>());
  if (!encoding)
    throw Error("{}: tensor {} has the unsupported type {}; use a checkpoint in BF16, F16 or F32",
                file.string(), name, type->get<std::string>());

  const std::vector<std::int64_t> shape = numbers("shape"), range = numbers("data_offsets");
  if (range.size() != 2 || range[0] > range[1])
    throw malformed("has no valid data_offsets");
  Bytes size = encoding->blockBytes;
  bool overflowed = false;
  for (const std::int64_t dimension : shape)
    overflowed |= __builtin_mul_overflow(size, dimension, &size);
  const Bytes begin = range[0], end = range[1];
  if (overflowed || size != end - begin)
    throw malformed(fmt::format("has {} bytes, which disagrees with its shape {} of {}",
                                end - begin, shape, type->get<std::string>()));
  return {name, shape, encoding, begin, end};
}

} // namespace

std::vector<Tensor> readSafetensors(const std::filesystem::path &path) {
  const auto file = std::make_shared<const InputFile>(path);
  Bytes headerBytes = 0;
  if (file->size() >= sizeof headerBytes)
    file->read(0, std::as_writable_bytes(std::span(&headerBytes, 1)));
  if (headerBytes > kMaxHeaderBytes)
    throw Error("{}: is no safetensors file, as its header would take {}; download it again",
                path.string(), formatBytes(headerBytes));
  const Bytes start = sizeof headerBytes + headerBytes;
  if (file->size() < start)
    throw Error("{}: is truncated: it ends at {}, within its header; download it again",
                path.string(), formatBytes(file->size()));

  const json header = parseObject(file->text(sizeof headerBytes, headerBytes), path);
  std::vector<Entry> entries;
  for (const auto &[name, fields] : header.items())
    if (name != "__metadata__")
      entries.push_back(parseEntry(name, fields, path));
  std::ranges::stable_sort(entries, {}, &Entry::end);

  std::vector<Tensor> tensors;
  for (Entry &entry : entries) {
    if (start + entry.end > file->size())
      throw Error("{}: is truncated: it ends at {}, within tensor {}, but its header lists {}; "
                  "download it again",
                  path.string(), formatBytes(file->size()), entry.name,
                  formatBytes(start + entries.back().end));
    tensors.push_back(storedTensor(std::move(entry.name), std::move(entry.shape), *entry.encoding,
                                   file, start + entry.begin));
  }
  return tensors;
}

} // namespace moec
