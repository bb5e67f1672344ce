// The pipeline of tokenizer.json: added tokens, words, merges, and the tokens around them.
#include "runtime/tokenizer/Tokenizer.h"

#include "runtime/system/Files.h"
#include "runtime/tokenizer/AddedTokens.h"
#include "runtime/tokenizer/Bpe.h"
#include "runtime/tokenizer/PreTokenizer.h"
#include "runtime/tokenizer/Steps.h"
#include "runtime/tokenizer/Utf8.h"

namespace moert {
namespace {

std::vector<nlohmann::json> stepsOf(const nlohmann::json &file, const char *key,
                                    const char *listKey) {
  return flatSteps(file.value(key, nlohmann::json()), listKey);
}

void checkUtf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Character next = firstCharacter(text.substr(at));
    if (next.state != Character::State::Whole)
      throw Error("the text is not valid UTF-8 at byte {} (0x{:02X}); convert it to UTF-8", at,
                  static_cast<std::uint8_t>(text[at]));
    at += next.length;
  }
}

} // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const nlohmann::json &file)
      : preTokenizer(file.at("pre_tokenizer")), bpe(file.at("model")) {
    if (const auto steps = stepsOf(file, "normalizer", "normalizers"); !steps.empty())
      throw unsupported("the normalizer", steps.front().at("type"));
    for (const nlohmann::json &step : stepsOf(file, "decoder", "decoders"))
      if (step.at("type") != "ByteLevel")
        throw unsupported("the decoder", step.at("type"));
    for (const nlohmann::json &token : file.value("added_tokens", nlohmann::json::array()))
      readAddedToken(token);
    for (const nlohmann::json &step : stepsOf(file, "post_processor", "processors")) {
      if (step.at("type") == "TemplateProcessing")
        readTemplate(step);
      else if (step.at("type") != "ByteLevel") // Which changes only offsets.
        throw unsupported("the post-processor", step.at("type"));
    }
  }

  void readAddedToken(const nlohmann::json &token) {
    for (const char *key : {"single_word", "lstrip", "rstrip"})
      requireUnset(token, key);
    const auto id = token.at("id").get<Token>();
    const std::string &text = addedText[id] = token.at("content").get<std::string>();
    if (!text.empty())
      (token.value("normalized", false) ? normalizedAdded : rawAdded).add(text, id);
  }

  void readTemplate(const nlohmann::json &step) {
    std::vector<Token> before;
    std::vector<Token> *side = &before;
    for (const nlohmann::json &item : step.at("single")) {
      if (item.contains("Sequence")) {
        side = &suffix;
        continue;
      }
      const auto name = item.at("SpecialToken").at("id").get<std::string>();
      for (const nlohmann::json &id : step.at("special_tokens").at(name).at("ids"))
        side->push_back(id.get<Token>());
    }
    prefix.insert(prefix.begin(), before.begin(), before.end());
  }

  PreTokenizer preTokenizer;
  Bpe bpe;
  /// The first are sought before the normalizer and the second after it, even where there is none.
  AddedTokens rawAdded, normalizedAdded;
  std::unordered_map<Token, std::string> addedText;
  std::vector<Token> prefix, suffix;
};

Tokenizer::Tokenizer(const std::filesystem::path &file) {
  if (!std::filesystem::exists(file))
    throw Error("{}: is missing; copy it from the model's checkpoint", file.string());
  const std::string text = readFile(file);
  try {
    pipeline = std::make_shared<Pipeline>(nlohmann::json::parse(text));
  } catch (const nlohmann::json::parse_error &error) {
    throw Error("{}: is truncated or damaged near byte {}; copy or download it again",
                file.string(), error.byte);
  } catch (const nlohmann::json::exception &error) {
    throw Error("{}: is no tokenizer ({}); copy or download it again", file.string(), error.what());
  } catch (const Error &error) {
    throw Error("{}: {}", file.string(), error.what());
  }
}

std::vector<Token> Tokenizer::encode(std::string_view text, size_t limit) const {
  checkUtf8(text);
  std::vector<Token> tokens = pipeline->prefix;
  const PieceSink encodeWord = [&](std::string_view word) {
    pipeline->bpe.encode(word, tokens);
    return tokens.size() < limit;
  };
  pipeline->rawAdded.split(text, tokens, [&](std::string_view part) {
    return pipeline->normalizedAdded.split(part, tokens, [&](std::string_view plain) {
      return pipeline->preTokenizer.split(plain, encodeWord);
    });
  });
  tokens.insert(tokens.end(), pipeline->suffix.begin(), pipeline->suffix.end());
  tokens.resize(std::min(tokens.size(), limit));
  return tokens;
}

std::string_view Tokenizer::bytesOf(Token token) const {
  const auto added = pipeline->addedText.find(token);
  return added == pipeline->addedText.end() ? pipeline->bpe.bytesOf(token) : added->second;
}

} // namespace moert
