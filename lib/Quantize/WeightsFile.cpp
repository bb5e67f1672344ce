// The weights file through pwrite.
#include "moec/Quantize/WeightsFile.h"

#include "runtime/system/Error.h"
#include "runtime/system/Progress.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

namespace moec {

using moert::Error;

WeightsFile::WeightsFile(std::filesystem::path filePath, moert::Bytes size)
    : path(std::move(filePath)), file(moert::openFile(path, "wb")) {
  if (const int error = posix_fallocate(fileno(file.get()), 0, static_cast<off_t>(size)))
    throw Error("{}: cannot make room for {}: {}; free some space, or give another -o",
                path.string(), moert::formatBytes(size), std::strerror(error));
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
}

void WeightsFile::checkWhole(std::span<const Weight> weights) {
  for (const Weight &weight : weights)
    if (written[weight.offset] != weight.bytes)
      throw Error("weight {} came to {} bytes, but the model gives it {}", weight.name,
                  written[weight.offset], weight.bytes);
}

void WeightsFile::copyUnrounded(std::span<const Weight> weights, const Checkpoint &checkpoint) {
  moert::Progress progress("copying weights", weights.size());
  for (const Weight &weight : weights) {
    const Tensor &tensor = checkpoint.tensor(weight.tensors.front());
    if (weight.form == Form::Plain) {
      const moert::Bytes element = moert::elementBytes(tensor.element);
      const moert::Pages piece = moert::Pages::allocate(std::min(kPieceBytes, weight.bytes));
      for (moert::Bytes done = 0; done < weight.bytes; done += piece.size()) {
        const std::span bytes(piece.data(), std::min(piece.size(), weight.bytes - done));
        tensor.copy(done / element, bytes);
        append(weight, bytes);
      }
    } else if (weight.form == Form::Float) {
      std::vector<float> floats(tensor.size());
      tensor.read(0, floats);
      append(weight, std::as_bytes(std::span(floats)));
    }
    progress.advance();
  }
}

} // namespace moec
