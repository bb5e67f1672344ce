// Parsing and checking a safetensors header.
#include "moec/Checkpoint/Safetensors.h"

#include "Json.h"
#include "runtime/system/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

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

/// A tensor without its bytes, and where they are after the header.
struct Entry {
  Tensor tensor;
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
  const auto &elements = moert::EnumValuesElement();
  const auto *element =
      std::ranges::find(elements, type->get<std::string>(), moert::EnumNameElement);
  if (element == std::end(elements))
    throw Error("{}: tensor {} has the unsupported type {}; use a checkpoint in BF16, F16 or F32",
                file.string(), name, type->get<std::string>());

  const std::vector<std::int64_t> shape = numbers("shape"), range = numbers("data_offsets");
  if (range.size() != 2 || range[0] > range[1])
    throw malformed("has no valid data_offsets");
  Bytes size = moert::elementBytes(*element);
  bool overflowed = false;
  for (const std::int64_t dimension : shape)
    overflowed |= __builtin_mul_overflow(size, dimension, &size);
  const Bytes begin = range[0], end = range[1];
  if (overflowed || size != end - begin)
    throw malformed(fmt::format("has {} bytes, which disagrees with its shape {} of {}",
                                end - begin, shape, type->get<std::string>()));
  return {{name, file, *element, shape, {}}, begin, end};
}

} // namespace

std::vector<Tensor> parseSafetensors(std::span<const std::byte> bytes,
                                     const std::filesystem::path &file) {
  const std::string_view text(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  refuseLfsPointer(text, file);
  Bytes headerBytes = 0;
  if (bytes.size() >= sizeof headerBytes)
    std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
  if (headerBytes > kMaxHeaderBytes)
    throw Error("{}: is no safetensors file, as its header would take {}; download it again",
                file.string(), formatBytes(headerBytes));
  const Bytes start = sizeof headerBytes + headerBytes;
  if (bytes.size() < start)
    throw Error("{}: is truncated: it ends at {}, within its header; download it again",
                file.string(), formatBytes(bytes.size()));

  const json header = parseObject(text.substr(sizeof headerBytes, headerBytes), file);
  std::vector<Entry> entries;
  for (const auto &[name, fields] : header.items())
    if (name != "__metadata__")
      entries.push_back(parseEntry(name, fields, file));
  std::ranges::stable_sort(entries, {}, &Entry::end);

  std::vector<Tensor> tensors;
  for (Entry &entry : entries) {
    if (start + entry.end > bytes.size())
      throw Error("{}: is truncated: it ends at {}, within tensor {}, but its header lists {}; "
                  "download it again",
                  file.string(), formatBytes(bytes.size()), entry.tensor.name,
                  formatBytes(start + entries.back().end));
    entry.tensor.bytes = bytes.subspan(start + entry.begin, entry.end - entry.begin);
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

} // namespace moec
