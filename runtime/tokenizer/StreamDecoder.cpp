// Holding back the start of a character until its end arrives.
#include "runtime/tokenizer/StreamDecoder.h"

#include "runtime/tokenizer/Utf8.h"

namespace moert {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

} // namespace

std::string_view StreamDecoder::push(std::string_view bytes) {
  for (; spacesToStrip > 0 && bytes.starts_with(' '); --spacesToStrip)
    bytes.remove_prefix(1);
  if (!bytes.empty())
    spacesToStrip = 0;
  held += bytes;
  ready.clear();
  std::string_view rest = held;
  while (!rest.empty()) {
    const Character next = firstCharacter(rest);
    if (next.state == Character::State::Partial)
      break;
    ready += next.state == Character::State::Whole ? rest.substr(0, next.length) : kReplacement;
    rest.remove_prefix(next.length);
  }
  held.erase(0, held.size() - rest.size());
  return ready;
}

std::string_view StreamDecoder::finish() {
  const bool cutShort = !held.empty();
  held.clear();
  return cutShort ? kReplacement : std::string_view();
}

} // namespace moert
