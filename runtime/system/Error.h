// The one exception type that reaches users.
#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace moert {

/// Its message names the thing, the cause and the way out.
class Error : public std::runtime_error {
public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

} // namespace moert
