// From a folder or a GGUF to one config and one set of tensors.
#include "moec/Checkpoint/Checkpoint.h"

#include "GgufModel.h"
#include "Json.h"
#include "Layout.h"
#include "Safetensors.h"
#include "Scales.h"
#include "runtime/system/Error.h"

#include <utility>

namespace moec {

namespace fs = std::filesystem;
using moert::Error;
using nlohmann::json;

Checkpoint::Checkpoint(fs::path model, GgufArchitectures known) : root(std::move(model)) {
  if (isGguf(root)) {
    const GgufFile gguf = readGguf(root);
    architecture = &architectureOf(gguf, known);
    configPath = gguf.path;
    configuration = std::make_unique<json>(configOf(gguf, *architecture));
    byName = tensorsOf(gguf, *architecture, *configuration);
  } else {
    configPath = root / "config.json";
    if (!fs::exists(configPath))
      throw Error("{}: is missing; name a folder that holds a checkpoint, or a GGUF file",
                  configPath.string());
    configuration = std::make_unique<json>(readObject(configPath));
    byName = applyScales(readShards(root), *configuration, configPath);
  }
  unifyLayout(byName, /*isInterleaved=*/configuration->value("model_type", json()) == "gpt_oss");
  for (auto &[name, tensor] : byName)
    tensor.storedName = std::exchange(tensor.name, name);
}

Checkpoint::~Checkpoint() = default;

const Tensor &Checkpoint::tensor(const std::string &name) const {
  const auto found = byName.find(name);
  if (found == byName.end() && architecture)
    throw Error("{}: has no tensor {}; convert the model again", root.string(),
                ggufNameOf(name, *architecture));
  if (found == byName.end())
    throw Error(
        "{}: has no tensor {}; check that its weights and config.json are of the same model",
        root.string(), name);
  if (!found->second.defect.empty())
    throw Error("{}", found->second.defect);
  return found->second;
}

} // namespace moec
