// A model as its publisher saved it: a config, and tensors in safetensors files.
#pragma once

#include "moec/Checkpoint/Tensor.h"
#include "runtime/system/Pages.h"

#include <nlohmann/json_fwd.hpp>

#include <map>

namespace moec {

class Checkpoint {
public:
  /// Reads config.json and every header; throws if a file is missing, truncated or malformed.
  explicit Checkpoint(std::filesystem::path folder);
  ~Checkpoint();

  const std::filesystem::path &folder() const { return root; }
  const nlohmann::json &config() const { return *configuration; }
  const std::map<std::string, Tensor> &tensors() const { return byName; }
  /// Throws if there is none.
  const Tensor &tensor(const std::string &name) const;

private:
  std::filesystem::path root;
  std::unique_ptr<nlohmann::json> configuration;

  std::map<std::string, Tensor> byName;
};

} // namespace moec
