// Finding and opening the files of a checkpoint folder.
#include "moec/Checkpoint/Checkpoint.h"

#include "Json.h"
#include "moec/Checkpoint/Safetensors.h"
#include "runtime/system/Error.h"
#include "runtime/system/Files.h"

#include <algorithm>
#include <set>

namespace moec {
namespace {

namespace fs = std::filesystem;
using moert::Error;
using nlohmann::json;

constexpr const char *kConfigFile = "config.json";
constexpr const char *kSingleFile = "model.safetensors";
constexpr const char *kIndexFile = "model.safetensors.index.json";

/// For each file of tensors, those that it must hold.
using Shards = std::map<fs::path, std::set<std::string>>;

json readObject(const fs::path &file) { return parseObject(moert::readText(file), file); }

Shards readIndex(const fs::path &folder) {
  const fs::path file = folder / kIndexFile;
  const json index = readObject(file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    throw Error("{}: has no weight_map; download it again", file.string());
  Shards shards;
  for (const auto &[tensor, value] : map->items()) {
    const fs::path shard =
        fs::path(value.is_string() ? value.get<std::string>() : "").lexically_normal();
    if (shard.empty() || shard.is_absolute() || *shard.begin() == "..")
      throw Error("{}: puts tensor {} in {}, which is no file within the checkpoint's folder; "
                  "download it again",
                  file.string(), tensor, value.dump());
    shards[folder / shard].insert(tensor);
  }
  for (const auto &[shard, tensors] : shards)
    if (!fs::exists(shard))
      throw Error("{}: is missing, but {} puts tensor {} in it; download it", shard.string(),
                  kIndexFile, *tensors.begin());
  return shards;
}

/// A single file comes before an index, as in transformers.
Shards findShards(const fs::path &folder) {
  if (fs::exists(folder / kSingleFile))
    return {{folder / kSingleFile, {}}};
  if (fs::exists(folder / kIndexFile))
    return readIndex(folder);
  throw Error("{}: is missing, and there is no {} either; download the model's safetensors files",
              (folder / kSingleFile).string(), kIndexFile);
}

} // namespace

Checkpoint::Checkpoint(fs::path folder) : root(std::move(folder)) {
  if (!fs::is_directory(root))
    throw Error("{}: is no folder; name the one that holds {}", root.string(), kConfigFile);
  if (!fs::exists(root / kConfigFile))
    throw Error("{}: is missing; name a folder that holds a checkpoint, or download it",
                (root / kConfigFile).string());
  configuration = std::make_unique<json>(readObject(root / kConfigFile));

  for (auto &[shard, expected] : findShards(root)) {
    for (const Tensor &tensor : readSafetensors(shard)) {
      expected.erase(tensor.name);
      if (const auto [earlier, isNew] = byName.try_emplace(tensor.name, tensor); !isNew)
        throw Error("{}: tensor {} is in {} too; download the checkpoint again", shard.string(),
                    tensor.name, earlier->second.file.filename().string());
    }
    if (!expected.empty())
      throw Error("{}: lacks tensor {}, which {} puts in it; download both again", shard.string(),
                  *expected.begin(), kIndexFile);
  }
}

Checkpoint::~Checkpoint() = default;

const Tensor &Checkpoint::tensor(const std::string &name) const {
  const auto found = byName.find(name);
  if (found == byName.end())
    throw Error("{}: has no tensor {}; check that its weights and {} are of the same model",
                root.string(), name, kConfigFile);
  return found->second;
}

} // namespace moec
