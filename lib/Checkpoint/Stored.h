// A tensor that lies in one run of a file's bytes.
#pragma once

#include "Encodings.h"
#include "InputFile.h"
#include "moec/Checkpoint/Tensor.h"

namespace moec {

/// The caller has checked that the shape is of whole blocks, and that they are within the file.
Tensor storedTensor(std::string name, std::vector<std::int64_t> shape, const Encoding &encoding,
                    std::shared_ptr<const InputFile> file, moert::Bytes offset);

} // namespace moec
