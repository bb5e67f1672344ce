// Reading, decoding and checking a stored tensor, a piece at a time.
#include "Stored.h"

#include "runtime/system/Error.h"

#include <algorithm>
#include <array>
#include <bit>

namespace moec {
namespace {

/// A piece and its floats stay in the cache between reading, decoding and checking.
constexpr size_t kPieceBytes = 32768;

bool allFinite(std::span<const float> floats) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  // With no early exit, this vectorises.
  std::uint32_t found = 0;
  for (const float value : floats)
    found |= (std::bit_cast<std::uint32_t>(value) & kExponent) == kExponent;
  return !found;
}

struct StoredReader {
  std::string name;
  const Encoding &encoding;
  std::shared_ptr<const InputFile> file;
  moert::Bytes offset;

  void decode(size_t firstBlock, size_t blocks, float *to) const {
    std::array<std::uint8_t, kPieceBytes> piece;
    file->read(offset + firstBlock * encoding.blockBytes,
               std::as_writable_bytes(std::span(piece).first(blocks * encoding.blockBytes)));
    encoding.decode(piece.data(), blocks, to);
    if (!allFinite({to, blocks * encoding.blockElements}))
      throw moert::Error("{}: tensor {} holds a NaN or an infinity; download the file again, or "
                         "use another checkpoint",
                         file->path().string(), name);
  }

  void operator()(size_t first, std::span<float> floats) const {
    const size_t each = encoding.blockElements;
    while (!floats.empty()) {
      const size_t skipped = first % each;
      size_t count = std::min(floats.size() / each, kPieceBytes / encoding.blockBytes) * each;
      if (skipped == 0 && count > 0) {
        decode(first / each, count / each, floats.data());
      } else {
        std::vector<float> block(each);
        decode(first / each, 1, block.data());
        count = std::min(each - skipped, floats.size());
        std::copy_n(block.data() + skipped, count, floats.data());
      }
      first += count;
      floats = floats.subspan(count);
    }
  }
};

} // namespace

Tensor storedTensor(std::string name, std::vector<std::int64_t> shape, const Encoding &encoding,
                    std::shared_ptr<const InputFile> file, moert::Bytes offset) {
  return {name, file->path(), encoding.element, std::move(shape),
          StoredReader{std::move(name), encoding, std::move(file), offset}};
}

} // namespace moec
