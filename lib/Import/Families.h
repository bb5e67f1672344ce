// The model families that can be imported. Each is one file, and is named here.
#pragma once

#include "lib/Import/Config.h"
#include "lib/Import/ModelBuilder.h"

namespace moec {

struct Family {
  /// As config.json's `architectures` names it.
  std::string_view architecture;
  void (*import)(Config &, ModelBuilder &);
  /// Has config.json's `model_type` too.
  GgufArchitecture gguf;
};

extern const Family kGraniteMoe, kMixtral;
inline constexpr const Family *kFamilies[] = {&kGraniteMoe, &kMixtral};

} // namespace moec
