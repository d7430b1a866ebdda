#include "daemon/session/client_socket.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr int kInterruptNanoseconds = 1'000'000;

// It sends SIGURG, which nothing else here uses, to the thread that made it.
class InterruptTimer {
 public:
  InterruptTimer() {
    std::signal(SIGURG, [](int) {});
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGURG);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    sigevent event{.sigev_signo = SIGURG, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    made_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
  }
  InterruptTimer(const InterruptTimer&) = delete;
  InterruptTimer& operator=(const InterruptTimer&) = delete;
  ~InterruptTimer() {
    if (made_) timer_delete(timer_);
  }

  static void SetPeriod(int nanoseconds) {
    thread_local const InterruptTimer own;
    const itimerspec period{{0, nanoseconds}, {0, nanoseconds}};
    if (own.made_) timer_settime(own.timer_, 0, &period, nullptr);
  }

 private:
  timer_t timer_{};
  bool made_ = false;
};

struct Closing {
  Charge charge;
  std::vector<base::UniqueFd> descriptors;
};

void* Close(void* argument) {
  const InterruptWaits interrupt;
  delete static_cast<Closing*>(argument);
  return nullptr;
}

}  // namespace

InterruptWaits::InterruptWaits() { InterruptTimer::SetPeriod(kInterruptNanoseconds); }
InterruptWaits::~InterruptWaits() { InterruptTimer::SetPeriod(0); }

ClientSocket::ClientSocket(base::UniqueFd socket) : socket_(std::move(socket)) {
  // That cannot fail on a Unix socket. On any other, the client would be no user at all.
  socklen_t size = sizeof(credentials_);
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &credentials_, &size);
}

ClientSocket::~ClientSocket() {
  if (!socket_.valid()) return;
  const InterruptWaits interrupt;
  socket_.reset();
}

bool IsExpectedDescriptor(const base::UniqueFd& descriptor) {
  // Unlike fstat(), neither of these asks the descriptor's file system.
  if (fcntl(descriptor.get(), F_GET_SEALS) >= 0) return true;
  std::error_code ignored;
  const std::string name =
      std::filesystem::read_symlink(absl::StrCat("/proc/self/fd/", descriptor.get()), ignored);
  return name == "anon_inode:[eventfd]" || name == "anon_inode:[pidfd]" ||
         name.starts_with("pidfd:");
}

void CloseInBackground(std::vector<base::UniqueFd> descriptors, Charge charge) {
  auto* const closing = new Closing{std::move(charge), std::move(descriptors)};
  // With no thread to be had they stay open, and charged.
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, Close, closing) == 0) pthread_detach(thread);
}

}  // namespace npulink::daemon
