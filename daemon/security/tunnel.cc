#include "daemon/security/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/tcp/sockets.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {

std::unique_ptr<Tunnel> Tunnel::Dial(driver::EventLoop& loop, const config::HostPort& to,
                                     const std::optional<config::IpAddress>& from,
                                     std::shared_ptr<const Tls> tls, Events events) {
  std::unique_ptr<Tunnel> tunnel(new Tunnel(loop, std::move(tls), std::move(events)));
  tunnel->callee_ = to.ip;
  tunnel->Begin(driver::tcp::Dial(to.ip.ToString(), to.port, from ? from->ToString() : ""));
  return tunnel;
}

std::unique_ptr<Tunnel> Tunnel::Answer(driver::EventLoop& loop, base::UniqueFd socket,
                                       std::shared_ptr<const Tls> tls, uint64_t allowance,
                                       Events events) {
  std::unique_ptr<Tunnel> tunnel(new Tunnel(loop, std::move(tls), std::move(events)));
  tunnel->allowance_ = allowance;
  tunnel->Begin(std::move(socket));
  return tunnel;
}

void Tunnel::Begin(absl::StatusOr<base::UniqueFd> socket) {
  if (!socket.ok()) return Attach(socket.status());
  socket_ = *std::move(socket);
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Attach(socket_.get());
}

absl::StatusOr<bool> Tunnel::ShakeHands() {
  if (session_ == nullptr) {
    int error = 0;
    socklen_t size = sizeof(error);
    if (callee_) getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return absl::ErrnoToStatus(error, "cannot connect");
    ASSIGN_OR_RETURN(session_, TlsSession::Begin(tls_, socket_.get(), callee_));
  }
  ERR_clear_error();
  const Progress done = OfTls(SSL_do_handshake(session_->ssl()));
  if (absl::IsCancelled(done.status())) {
    return absl::UnavailableError("it hung up during the TLS handshake");
  }
  RETURN_IF_ERROR(done.status());
  if (*done == 0) return false;
  ASSIGN_OR_RETURN(proof_, session_->TakeProof());
  return true;
}

Relay::Progress Tunnel::Receive(absl::Span<char> room) {
  ERR_clear_error();
  ASSIGN_OR_RETURN(const size_t size,
                   OfTls(SSL_read(session_->ssl(), room.data(), static_cast<int>(room.size()))));
  received_ += size;
  if (received_ <= allowance_) return size;
  return absl::ResourceExhaustedError(
      absl::StrCat("it sent more than ", allowance_, " bytes before it was admitted"));
}

Relay::Progress Tunnel::Send(absl::string_view bytes) {
  ERR_clear_error();
  return OfTls(SSL_write(session_->ssl(), bytes.data(), static_cast<int>(bytes.size())));
}

Relay::Progress Tunnel::OfTls(int result) {
  switch (SSL_get_error(session_->ssl(), result)) {
    case SSL_ERROR_NONE:
      return result;
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE:
      return 0;
    case SSL_ERROR_SSL:
      return absl::UnauthenticatedError(session_->ExplainFailure());
    default:
      return HungUp();
  }
}

}  // namespace npulink::daemon
