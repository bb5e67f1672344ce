// One string put in place of another, as normalizers, pre-tokenizers and decoders all do.
#pragma once

#include "runtime/tokenizer/Steps.h"

namespace moert {

struct Replacement {
  /// From a Replace step.
  static Replacement read(const nlohmann::json &step) {
    std::string from = step.at("pattern").value("String", "");
    if (from.empty())
      throw unsupported("the replacement", step);
    return {std::move(from), step.at("content").get<std::string>()};
  }

  std::string operator()(std::string_view text) const {
    std::string result;
    for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
      result.append(text.substr(0, at)).append(to);
      text.remove_prefix(at + from.size());
    }
    result.append(text);
    return result;
  }

  std::string from, to;
};

} // namespace moert
