#include "client/cli/top/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/cli/output/text.h"

namespace npulink::cli {
namespace {

constexpr size_t kUsualRows = 24;
// The alternate screen, with no cursor; and back.
constexpr const char* kEnterScreen = "\x1b[?1049h\x1b[?25l";
constexpr const char* kLeaveScreen = "\x1b[?25h\x1b[?1049l";

}  // namespace

bool Screen::Available() {
  return isatty(STDOUT_FILENO) != 0 && absl::NullSafeStringView(secure_getenv("TERM")) != "dumb";
}

Screen::Screen() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&taken, signal);
  }
  signals_ = base::UniqueFd(signalfd(-1, &taken, SFD_CLOEXEC));
  if (signals_.get() >= 0) pthread_sigmask(SIG_BLOCK, &taken, nullptr);
  Enter();
}

void Screen::Enter() {
  if (termios modes{}; tcgetattr(STDIN_FILENO, &modes) == 0) {
    saved_ = modes;
    modes.c_lflag &= ~(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  std::cout << kEnterScreen << std::flush;
}

void Screen::Leave() {
  std::cout << kLeaveScreen << std::flush;
  if (saved_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

Screen::Size Screen::size() const {
  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  return {window.ws_col > 0 ? window.ws_col : kColumns,
          window.ws_row > 0 ? window.ws_row : kUsualRows};
}

void Screen::Draw(const std::vector<std::string>& lines) const {
  std::string frame;
  const size_t rows = size().rows;
  for (size_t row = 0; row < rows; ++row) {
    absl::StrAppend(&frame, "\x1b[", row + 1, ";1H\x1b[K", row < lines.size() ? lines[row] : "");
  }
  std::cout << frame << std::flush;
}

Screen::Event Screen::Wait(std::chrono::steady_clock::time_point until) {
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(until - std::chrono::steady_clock::now());
    std::array<pollfd, 2> sources = {
        {{signals_.get(), POLLIN, 0}, {saved_ ? STDIN_FILENO : -1, POLLIN, 0}}};
    const int timeout_ms = static_cast<int>(std::max<int64_t>(left.count(), 0));
    if (poll(sources.data(), sources.size(), timeout_ms) <= 0) return Event::kTime;
    if (sources[0].revents != 0) return OnSignal();
    char key = 0;
    if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') return Event::kQuit;
  }
}

Screen::Event Screen::OnSignal() {
  signalfd_siginfo caught{};
  if (read(signals_.get(), &caught, sizeof(caught)) != sizeof(caught)) return Event::kQuit;
  if (caught.ssi_signo == SIGWINCH) return Event::kRedraw;
  if (caught.ssi_signo != SIGTSTP) return Event::kQuit;
  Leave();
  raise(SIGSTOP);
  Enter();
  return Event::kRedraw;
}

}  // namespace npulink::cli
