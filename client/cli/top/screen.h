// The terminal, for a view that redraws itself.

#ifndef NPULINK_CLIENT_CLI_TOP_SCREEN_H_
#define NPULINK_CLIENT_CLI_TOP_SCREEN_H_

#include <termios.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "proto/base/unique_fd.h"

namespace npulink::cli {

// While it lives, the view has the alternate screen and the keys. Ctrl-Z and its end leave the
// terminal as it was. Make it before any thread starts, since it takes over signals for good.
class Screen {
 public:
  struct Size {
    size_t columns = 0;
    size_t rows = 0;
  };
  enum class Event { kTime, kRedraw, kQuit };

  // Whether the output is a terminal that can do this.
  static bool Available();

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() { Leave(); }

  Size size() const;
  // The lines must be printable, and fit.
  void Draw(const std::vector<std::string>& lines) const;
  Event Wait(std::chrono::steady_clock::time_point until);

 private:
  void Enter();
  void Leave();
  Event OnSignal();

  base::UniqueFd signals_;
  // Unless the input is no terminal.
  std::optional<termios> saved_;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_TOP_SCREEN_H_
