// A tensor that lies in one run of a file's bytes, as a header describes it.
#pragma once

#include "InputFile.h"
#include "moec/Checkpoint/Tensor.h"

#include <map>

namespace moec {

struct Stored {
  std::string name;
  /// As `encodingNamed` takes it.
  std::string type;
  std::vector<std::int64_t> shape;
  std::shared_ptr<const InputFile> file;
  moert::Bytes offset = 0, bytes = 0;

  /// "FILE: tensor NAME", with which its errors begin.
  std::string where() const;
  /// Throws if the shape is past a limit.
  std::uint64_t elements() const;

  /// The caller has checked that the type has an encoding, whose blocks fill `bytes`.
  Tensor decoded() const;
  /// For a tensor that cannot be read, which matters only if a model uses it.
  Tensor defective(std::string_view cause) const;
};

using StoredTensors = std::map<std::string, Stored>;

/// Throws unless the tensors of one file are within it and apart from each other.
void checkExtents(std::vector<Stored> &tensors);

/// Adds one file's tensors to those of the others. Throws if a name is there already.
void addTensors(std::vector<Stored> more, StoredTensors &tensors);

} // namespace moec
