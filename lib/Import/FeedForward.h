// The feed-forward branch under `mlp.`: routed experts beside a shared one, or else a dense layer.
#pragma once

#include "lib/Import/Decoder.h"

namespace moec {

struct FeedForward {
  /// From the keys of Qwen's models, and these defaults.
  static FeedForward ofQwen(Config &config, std::uint32_t experts, std::uint32_t top,
                            std::uint32_t neurons);
  /// Reads which of a Qwen model's layers are dense.
  void readDenseLayers(Config &config, const Decoder &decoder, std::uint32_t defaultNeurons);

  /// Those of the family's config class in transformers.
  struct DeepSeekDefaults {
    std::uint32_t denseLayers, shared, groups, topGroups;
    double scale;
  };
  /// From the keys of DeepSeek's models, which GLM has too. It routes as DeepSeek-V3 does.
  static FeedForward ofDeepSeek(Config &config, const Decoder &decoder,
                                const DeepSeekDefaults &defaults);

  Branch branch(ModelBuilder &model, const Decoder &decoder) const;

  std::uint32_t experts = 0, neurons = 0;
  Routing routing{};
  /// Whether gates are sigmoids, and the router has a bias for its choice.
  bool sigmoid = false;
  /// 0 for no shared expert. Qwen's has a gate, and a name of its own.
  std::uint64_t sharedNeurons = 0;
  bool gatesShared = false;
  /// By layer; empty if none is.
  std::vector<bool> isDense{};
  std::uint32_t denseNeurons = 0;
};

} // namespace moec
