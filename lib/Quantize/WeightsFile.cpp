// The weights file through pwrite. A weight goes in one piece, which lets the kernel cache it in
// large pages for the runtime to map.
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

void WeightsFile::write(const Weight &weight, std::span<const std::byte> bytes) {
  if (bytes.size() != weight.bytes)
    throw Error("weight {} came to {} bytes, but the model gives it {}", weight.name, bytes.size(),
                weight.bytes);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fileno(file.get()), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(weight.offset + done));
    if (count < 0)
      throw Error("{}: cannot write it: {}", path.string(), std::strerror(errno));
    done += count;
  }
}

void WeightsFile::copyUnrounded(std::span<const Weight> weights, const Checkpoint &checkpoint) {
  moert::Progress progress("copying weights", weights.size());
  for (const Weight &weight : weights) {
    const Tensor &tensor = checkpoint.tensor(weight.tensors.front());
    if (weight.form == Form::Plain) {
      std::vector<std::byte> bytes(tensor.size() * moert::elementBytes(tensor.element));
      tensor.copy(0, bytes);
      write(weight, bytes);
    } else if (weight.form == Form::Float) {
      std::vector<float> floats(tensor.size());
      tensor.read(0, floats);
      write(weight, std::as_bytes(std::span(floats)));
    }
    progress.advance();
  }
}

} // namespace moec
