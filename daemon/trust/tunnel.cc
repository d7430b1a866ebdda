#include "daemon/trust/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/tcp/data_port.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Then the loop's other work has its turn.
constexpr int kLoadsInATurn = 16;
// How every HTTP/2 server begins, and no TLS server.
constexpr std::array<char, 9> kEmptySettingsFrame = {0, 0, 0, 4};

absl::Status HungUp() { return absl::CancelledError(""); }

absl::StatusOr<size_t> OfSocket(ssize_t result) {
  if (result > 0) return result;
  if (result == 0 || errno == ECONNRESET || errno == EPIPE) return HungUp();
  if (errno == EAGAIN) return 0;
  return absl::ErrnoToStatus(errno, "the connection broke");
}

}  // namespace

std::unique_ptr<Tunnel> Tunnel::Dial(driver::EventLoop& loop, const config::HostPort& to,
                                     const std::optional<config::IpAddress>& from,
                                     std::shared_ptr<const Tls> tls, Events events) {
  std::unique_ptr<Tunnel> tunnel(new Tunnel(loop, std::move(tls), std::move(events)));
  tunnel->state_ = State::kConnecting;
  tunnel->callee_ = to.ip;
  tunnel->Begin(driver::tcp::Dial(to.ip.ToString(), to.port, from ? from->ToString() : ""));
  return tunnel;
}

std::unique_ptr<Tunnel> Tunnel::Answer(driver::EventLoop& loop, ipc::UniqueFd socket,
                                       std::shared_ptr<const Tls> tls, uint64_t allowance,
                                       Events events) {
  std::unique_ptr<Tunnel> tunnel(new Tunnel(loop, std::move(tls), std::move(events)));
  tunnel->allowance_ = allowance;
  tunnel->Begin(std::move(socket));
  return tunnel;
}

Tunnel::~Tunnel() {
  if (state_ == State::kOpen) CarryOut().IgnoreError();
}

std::optional<std::vector<config::IpAddress>> Tunnel::certified() const {
  if (session_ == nullptr) return std::nullopt;
  return CertifiedAddresses(*session_);
}

void Tunnel::Begin(absl::StatusOr<ipc::UniqueFd> socket) {
  const absl::Status status = [&] {
    ASSIGN_OR_RETURN(network_, std::move(socket));
    const int on = 1;
    setsockopt(network_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    ASSIGN_OR_RETURN(network_watch_, Watch(network_));
    return absl::OkStatus();
  }();
  if (!status.ok()) next_turn_ = loop_.After({}, [this, status] { End(status); });
}

absl::StatusOr<driver::EventLoop::Watch> Tunnel::Watch(const ipc::UniqueFd& socket) {
  return loop_.WatchFd(socket.get(), EPOLLIN | EPOLLOUT | EPOLLET, [this](uint32_t) { OnReady(); });
}

void Tunnel::OnReady() {
  if (const absl::Status status = Step(); !status.ok()) End(status);
}

absl::Status Tunnel::Step() {
  if (state_ == State::kConnecting) RETURN_IF_ERROR(FinishConnecting());
  if (state_ == State::kListening) RETURN_IF_ERROR(HearFirstByte());
  if (state_ == State::kShakingHands) RETURN_IF_ERROR(ShakeHands());
  if (state_ != State::kOpen) return absl::OkStatus();
  for (int load = 0; load < kLoadsInATurn; ++load) {
    // In first: the other end may have said why it hung up.
    ASSIGN_OR_RETURN(const size_t in, CarryIn());
    const Progress out = CarryOut();
    if (in != 0) continue;
    if (out.value_or(0) == 0) return out.status();
  }
  next_turn_ = loop_.After({}, [this] { OnReady(); });
  return absl::OkStatus();
}

absl::Status Tunnel::FinishConnecting() {
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(network_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot connect");
  if (tls_ == nullptr) return Open();
  ASSIGN_OR_RETURN(session_, tls_->Call(network_.get(), callee_));
  state_ = State::kShakingHands;
  return absl::OkStatus();
}

absl::Status Tunnel::HearFirstByte() {
  char first = 0;
  ASSIGN_OR_RETURN(const size_t heard, OfSocket(recv(network_.get(), &first, 1, MSG_PEEK)));
  if (heard == 0) return absl::OkStatus();
  if (first != SSL3_RT_HANDSHAKE) return Open();
  if (tls_ == nullptr) {
    send(network_.get(), kEmptySettingsFrame.data(), kEmptySettingsFrame.size(), MSG_NOSIGNAL);
    return absl::UnauthenticatedError(
        "it uses TLS, and this node does not; give --tls-dir to both daemons or neither");
  }
  ASSIGN_OR_RETURN(session_, tls_->Answer(network_.get()));
  state_ = State::kShakingHands;
  return absl::OkStatus();
}

absl::Status Tunnel::ShakeHands() {
  ERR_clear_error();
  const Progress done = OfTls(SSL_do_handshake(session_.get()));
  if (absl::IsCancelled(done.status())) {
    return absl::UnavailableError("it hung up during the TLS handshake");
  }
  return done.value_or(0) != 0 ? Open() : done.status();
}

absl::Status Tunnel::Open() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket pair");
  }
  grpc_.reset(ends[0]);
  ipc::UniqueFd for_grpc(ends[1]);
  ASSIGN_OR_RETURN(grpc_watch_, Watch(grpc_));
  state_ = State::kOpen;
  events_.opened(std::move(for_grpc));
  return absl::OkStatus();
}

Tunnel::Progress Tunnel::CarryIn() {
  auto& [room, waiting] = inward_;
  if (waiting.empty()) {
    ERR_clear_error();
    ASSIGN_OR_RETURN(
        const size_t size,
        session_ ? OfTls(SSL_read(session_.get(), room.data(), static_cast<int>(room.size())))
                 : OfSocket(recv(network_.get(), room.data(), room.size(), 0)));
    if (size == 0) return 0;
    received_ += size;
    if (received_ > allowance_) {
      return absl::ResourceExhaustedError(
          absl::StrCat("it sent more than ", allowance_, " bytes before it was admitted"));
    }
    waiting = {room.data(), size};
  }
  // If gRPC has gone, its last words are still to be carried out, and their end ends the tunnel.
  const size_t sent =
      OfSocket(send(grpc_.get(), waiting.data(), waiting.size(), MSG_NOSIGNAL)).value_or(0);
  waiting.remove_prefix(sent);
  return sent;
}

Tunnel::Progress Tunnel::CarryOut() {
  auto& [room, waiting] = outward_;
  if (waiting.empty()) {
    ASSIGN_OR_RETURN(const size_t size, OfSocket(recv(grpc_.get(), room.data(), room.size(), 0)));
    if (size == 0) return 0;
    waiting = {room.data(), size};
  }
  ERR_clear_error();
  ASSIGN_OR_RETURN(
      const size_t sent,
      session_ ? OfTls(SSL_write(session_.get(), waiting.data(), static_cast<int>(waiting.size())))
               : OfSocket(send(network_.get(), waiting.data(), waiting.size(), MSG_NOSIGNAL)));
  waiting.remove_prefix(sent);
  return sent;
}

Tunnel::Progress Tunnel::OfTls(int result) {
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_NONE:
      return result;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
      return 0;
    case SSL_ERROR_SSL:
      return absl::UnauthenticatedError(ExplainTlsFailure(*session_));
    default:
      return HungUp();
  }
}

void Tunnel::End(const absl::Status& reason) {
  state_ = State::kEnded;
  next_turn_ = {};
  network_watch_.reset();
  grpc_watch_.reset();
  grpc_.reset();
  // Closing with input unread would send a reset, which may overtake our last words.
  shutdown(network_.get(), SHUT_WR);
  std::exchange(events_.ended,
                nullptr)(absl::IsCancelled(reason) ? absl::OkStatus() : absl::Status(reason));
}

}  // namespace npulink::daemon
