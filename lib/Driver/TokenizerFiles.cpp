// Copies a tokenizer.json, or makes one from a GGUF, a tiktoken file or nothing.
#include "TokenizerFiles.h"

#include "OutputFolder.h"
#include "moec/Checkpoint/Gguf.h"
#include "runtime/system/Error.h"
#include "runtime/system/Files.h"
#include "runtime/tokenizer/ByteSpelling.h"
#include "runtime/tokenizer/Tiktoken.h"

namespace moec {
namespace {

namespace fs = std::filesystem;

std::string byteTokenizer() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte)
    vocabulary +=
        fmt::format(R"({}"{}{}": {})", byte ? ", " : "", byte == '"' || byte == '\\' ? "\\" : "",
                    moert::spell(std::string(1, static_cast<char>(byte))), byte);
  return fmt::format(
      R"({{"version": "1.0", "added_tokens": [], "pre_tokenizer": {0}, "decoder": {0}, )"
      R"("model": {{"type": "BPE", "merges": [], "vocab": {{{1}}}}}}})",
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})",
      vocabulary);
}

} // namespace

void copyTokenizer(const fs::path &from, const fs::path &to, bool isSynthetic) {
  if (isGguf(from)) {
    for (const auto &[name, contents] : ggufTokenizerFiles(from))
      moert::writeFile(to / name, contents);
    return;
  }
  const fs::path folder = fs::is_directory(from) ? from : fs::absolute(from).parent_path();
  if (fs::exists(folder / moert::kTiktokenFile) && !fs::exists(folder / moert::kTokenizerFile)) {
    moert::writeFile(to / moert::kTokenizerFile, moert::tiktokenAsJson(folder));
  } else if (!fs::exists(folder / moert::kTokenizerFile)) {
    if (!isSynthetic)
      throw moert::Error("{}: is missing; download it, or copy it from the model's checkpoint",
                         (folder / moert::kTokenizerFile).string());
    return moert::writeFile(to / moert::kTokenizerFile, byteTokenizer());
  }
  for (const char *name : kTokenizerFiles)
    if (fs::exists(folder / name))
      moert::writeFile(to / name, moert::readFile(folder / name));
}

} // namespace moec
