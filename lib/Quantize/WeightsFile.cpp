// The weights file through pwrite.
#include "moec/Quantize/WeightsFile.h"

#include "runtime/system/Error.h"
#include "runtime/system/Progress.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

namespace moec {

using moert::Error;

/// Copying waits for the disk once for this much.
constexpr moert::Bytes kBytesPerSave = 1 << 30;

WeightsFile::WeightsFile(std::filesystem::path filePath, moert::Bytes size, Saved saved)
    : path(std::move(filePath)),
      file(moert::openFile(path, std::filesystem::exists(path) ? "r+b" : "wb")),
      saved(std::move(saved)) {
  if (const int error = posix_fallocate(fileno(file.get()), 0, static_cast<off_t>(size)))
    throw Error("{}: cannot make room for {}: {}; free some space, or give another -o",
                path.string(), moert::formatBytes(size), std::strerror(error));
  std::filesystem::resize_file(path, size);
}

void WeightsFile::save() {
  if (!saved || unsaved.empty())
    return;
  if (fdatasync(fileno(file.get())) != 0)
    throw Error("{}: cannot write it: {}", path.string(), std::strerror(errno));
  saved(unsaved);
  unsaved.clear();
  unsavedBytes = 0;
}

void WeightsFile::append(const Weight &weight, std::span<const std::byte> bytes) {
  const moert::Bytes start = weight.offset + written[weight.offset];
  written[weight.offset] += bytes.size();
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fileno(file.get()), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(start + done));
    if (count < 0)
      throw Error("{}: cannot write it: {}", path.string(), std::strerror(errno));
    done += count;
  }
  unsavedBytes += bytes.size();
  if (!bytes.empty() && isWhole(weight))
    unsaved.push_back(weight.name);
}

void WeightsFile::checkWhole(std::span<const Weight> weights) {
  for (const Weight &weight : weights)
    if (!isWhole(weight))
      throw Error("weight {} came to {} bytes, but the model gives it {}", weight.name,
                  written[weight.offset], weight.bytes);
}

void WeightsFile::copyUnrounded(std::span<const Weight> weights, const Checkpoint &checkpoint) {
  std::vector<const Weight *> pending;
  moert::Bytes total = 0;
  for (const Weight &weight : weights)
    if (!isRounded(weight.form) && !isWhole(weight)) {
      pending.push_back(&weight);
      total += weight.bytes;
    }
  moert::Progress progress("copying weights", total);
  for (const Weight *next : pending) {
    const Weight &weight = *next;
    const Tensor &tensor = checkpoint.tensor(weight.tensors.front());
    if (weight.form == Form::Plain) {
      const moert::Bytes element = moert::elementBytes(tensor.element);
      const moert::Pages piece = moert::Pages::allocate(std::min(kPieceBytes, weight.bytes));
      for (moert::Bytes done = 0; done < weight.bytes; done += piece.size()) {
        const std::span bytes(piece.data(), std::min(piece.size(), weight.bytes - done));
        tensor.copy(done / element, bytes);
        append(weight, bytes);
      }
    } else {
      std::vector<float> floats(tensor.size());
      tensor.read(0, floats);
      append(weight, std::as_bytes(std::span(floats)));
    }
    progress.advance(weight.bytes);
    if (unsavedBytes >= kBytesPerSave)
      save();
  }
  save();
}

} // namespace moec
