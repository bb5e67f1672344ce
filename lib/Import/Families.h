// The model families that can be imported. Each is one file, and one line here.
#pragma once

#include "lib/Import/Config.h"
#include "lib/Import/ModelBuilder.h"

namespace moec {

void importGraniteMoe(Config &config, ModelBuilder &model);

struct Family {
  /// As config.json's `architectures` and `model_type` name it.
  std::string_view architecture, modelType;
  void (*import)(Config &, ModelBuilder &);
};

inline constexpr Family kFamilies[] = {
    {"GraniteMoeForCausalLM", "granitemoe", importGraniteMoe},
};

} // namespace moec
