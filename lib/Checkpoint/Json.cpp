// JSON through nlohmann's parser, with errors that name the file.
#include "Json.h"

#include "runtime/system/Error.h"

namespace moec {

using moert::Error;
using nlohmann::json;

/// Far above any real file. Copying and printing JSON recurse, so depth needs a bound.
constexpr int kMaxDepth = 64;

json parseObject(std::string_view text, const std::filesystem::path &file) {
  refuseLfsPointer(text, file);
  const auto limitDepth = [&](int depth, json::parse_event_t, json &) {
    if (depth > kMaxDepth)
      throw Error("{}: its JSON is nested more than {} deep; download it again", file.string(),
                  kMaxDepth);
    return true;
  };
  json parsed;
  try {
    parsed = json::parse(text, limitDepth);
  } catch (const json::exception &error) {
    // What follows "last read" is raw input, of any length.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw Error("{}: is not valid JSON ({}); correct it or download it again", file.string(),
                cause.substr(0, cause.find("; last read")));
  }
  if (!parsed.is_object())
    throw Error("{}: holds a JSON {}, not an object; download it again", file.string(),
                parsed.type_name());
  return parsed;
}

void refuseLfsPointer(std::string_view bytes, const std::filesystem::path &file) {
  if (bytes.starts_with("version https://git-lfs"))
    throw Error("{}: is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
                file.string());
}

} // namespace moec
