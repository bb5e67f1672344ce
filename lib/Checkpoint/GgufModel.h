// A GGUF's metadata and tensors as transformers would have them.
#pragma once

#include "GgufFile.h"
#include "moec/Checkpoint/Checkpoint.h"
#include "moec/Checkpoint/Gguf.h"

namespace moec {

/// Throws if it is none of these, or has no experts.
const GgufArchitecture &architectureOf(const GgufFile &gguf, GgufArchitectures known);

/// Throws for a key of the architecture that is in no table.
nlohmann::json configOf(const GgufFile &gguf, const GgufArchitecture &architecture);

/// Throws for a tensor of the model that is in no table: in a GGUF, its presence switches it on.
Tensors tensorsOf(const GgufFile &gguf, const GgufArchitecture &architecture,
                  const nlohmann::json &config);

/// What a GGUF calls the tensor that an importer asks for.
std::string ggufNameOf(const std::string &name, const GgufArchitecture &architecture);

} // namespace moec
