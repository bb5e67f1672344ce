// Downloads through huggingface_hub's own command, which knows the cache, tokens and mirrors.
#include "Hub.h"

#include "OutputFolder.h"
#include "runtime/system/Error.h"
#include "runtime/system/Files.h"
#include "runtime/tokenizer/Tiktoken.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <regex>
#include <sstream>
#include <vector>

namespace moec {
namespace {

namespace fs = std::filesystem;
using moert::Error;

bool isHubName(const std::string &model) {
  return std::regex_match(model, std::regex(R"(\w[\w.-]{0,95}/\w[\w.-]{0,95})"));
}

struct Outcome {
  bool succeeded;
  std::vector<std::string> lines;
};

/// Collects what the program prints; but on a terminal its standard error, with its progress bars,
/// goes to the user.
Outcome runProgram(std::vector<std::string> words) {
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });

  const moert::File output(std::tmpfile());
  if (!output)
    return {false, {fmt::format("cannot make a temporary file: {}", std::strerror(errno))}};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  if (!isatty(STDERR_FILENO))
    posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error)
    return {false,
            {fmt::format("cannot run `{}`, which comes with the huggingface_hub package: {}",
                         words[0], std::strerror(error))}};
  int status = -1;
  waitpid(child, &status, 0);

  Outcome outcome{status == 0, {}};
  std::istringstream text(moert::readFile(fmt::format("/dev/fd/{}", fileno(output.get()))));
  for (std::string line; std::getline(text, line);)
    if (!line.empty())
      outcome.lines.push_back(line);
  return outcome;
}

fs::path download(const std::string &name, bool configAlone) {
  std::vector<std::string> command{"hf", "download", name};
  std::vector<const char *> patterns{"config.json"};
  if (!configAlone) {
    patterns.insert(patterns.end(), {"generation_config.json", "model*.safetensors",
                                     "model.safetensors.index.json", moert::kTiktokenFile});
    patterns.insert(patterns.end(), kTokenizerFiles.begin(), kTokenizerFiles.end());
  }
  for (const char *pattern : patterns)
    command.insert(command.end(), {"--include", pattern});

  fmt::print(stderr, "looking for {} on the hub\n", name);
  const Outcome outcome = runProgram(command);
  // The wording around the path and the error differs between releases.
  const std::regex path(R"((?:^|path[:=] ?)(/.*)$)"), error(R"(Error: ([^\x1B]*[^.\x1B]))");
  std::string cause = outcome.lines.empty() ? "`hf download` failed" : outcome.lines.back();
  for (const std::string &line : outcome.lines) {
    std::smatch match;
    if (outcome.succeeded && std::regex_search(line, match, path) && fs::is_directory(match.str(1)))
      return match.str(1);
    if (std::regex_search(line, match, error))
      cause = match.str(1);
  }
  throw Error("{}: is no folder here, and cannot be downloaded from the hub ({}); check the path "
              "or the name",
              name, cause);
}

} // namespace

fs::path locateModel(const std::string &model, bool configAlone) {
  if (fs::exists(model))
    return model;
  if (model.ends_with(".gguf"))
    throw Error("{}: no such file; download the GGUF first", model);
  if (!isHubName(model))
    throw Error(
        "{}: no such folder; name a checkpoint folder, a GGUF, a compiled model, or a model on the "
        "hub as OWNER/NAME",
        model);
  return download(model, configAlone);
}

std::string nameOfModel(const std::string &model) {
  if (!fs::exists(model))
    return model;
  const fs::path given = fs::absolute(model);
  const std::string path =
      fs::canonical(given.filename() == "config.json" ? given.parent_path() : given);
  const std::regex cached(R"(/models--([^/]+?)--([^/]+)/(?:snapshots|blobs)/)");
  std::smatch match;
  return std::regex_search(path, match, cached) ? match.str(1) + "/" + match.str(2)
                                                : fs::path(path).filename().string();
}

} // namespace moec
