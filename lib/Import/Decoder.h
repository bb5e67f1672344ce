// What most families share: layers of normed attention and feed-forward branches on one stream,
// and grouped-query attention. Each reads its own keys of the config.
#pragma once

#include "lib/Import/Config.h"
#include "lib/Import/ModelBuilder.h"

namespace moec {

/// Gets the normed stream, and what the names of its layer's tensors begin with.
using Branch = std::function<mlir::Value(mlir::Value x, const std::string &layer)>;

struct Decoder {
  /// Those of the family's config class in transformers.
  struct Defaults {
    std::uint32_t positions;
    double epsilon;
  };
  Decoder(Config &config, Defaults defaults);

  /// Begins the model, and returns the stream.
  mlir::Value embed(ModelBuilder &model) const;
  /// Adds the layers and the head.
  void finish(ModelBuilder &model, mlir::Value stream, const Branch &attend,
              const Branch &feedForward) const;

  std::uint32_t vocabulary, width, layers, positions;
  double epsilon;
  bool tied;
  std::vector<std::int32_t> endTokens;
  double embeddingScale = 1, branchScale = 1, logitDivisor = 1;
};

/// With rotary embeddings over whole heads, and no biases or window.
struct GroupedAttention {
  GroupedAttention(Config &config, std::uint32_t width, double defaultTheta);

  /// Adds the angles, which all layers share.
  Branch branch(ModelBuilder &model) const;

  std::uint32_t width, heads, kvHeads, headSize;
  double theta, scale;
};

} // namespace moec
