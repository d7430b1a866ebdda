#include "daemon/rpc/client_connections.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/rpc/call_meter.h"
#include "daemon/security/relay.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

absl::Status TooManyOpenCalls() {
  return absl::ResourceExhaustedError(absl::StrCat("the open calls of its tenant hold more than ",
                                                   kMaxOpenCallBytes >> 20, " MiB"));
}

}  // namespace

class ClientConnections::Connection final : public Relay {
 public:
  Connection(driver::EventLoop& loop, ClientSocket socket, std::shared_ptr<Account> allowance,
             Events events)
      : Relay(loop, std::move(events)), socket_(std::move(socket)), meter_(std::move(allowance)) {
    Attach(socket_.get());
  }
  ~Connection() override { Detach(); }

  Client client;

 private:
  Progress Receive(absl::Span<char> room) override {
    iovec span{room.data(), room.size()};
    msghdr message{.msg_iov = &span, .msg_iovlen = 1};
    const InterruptWaits interrupt;
    ASSIGN_OR_RETURN(const size_t size, OfSocket(recvmsg(socket_.get(), &message, 0)));
    if ((message.msg_flags & MSG_CTRUNC) != 0) {
      return absl::InvalidArgumentError("it passed descriptors on the control socket");
    }
    if (!meter_.OnBytesFromClient({room.data(), size})) return TooManyOpenCalls();
    return size;
  }

  Progress Send(absl::string_view bytes) override {
    ASSIGN_OR_RETURN(const size_t sent,
                     OfSocket(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    meter_.OnBytesToClient(bytes.substr(0, sent));
    return sent;
  }

  const ClientSocket socket_;
  CallMeter meter_;
};

ClientConnections::ClientConnections(driver::EventLoop& control, ConnectionLimiter& limiter,
                                     absl::AnyInvocable<void(base::UniqueFd)> serve)
    : control_(control), limiter_(limiter), serve_(std::move(serve)) {}

ClientConnections::~ClientConnections() = default;

void ClientConnections::Accept(base::UniqueFd connection) {
  std::optional<ClientSocket> socket = limiter_.Admit(std::move(connection));
  if (!socket) return;
  const uid_t user = socket->credentials().uid;
  const auto client = std::make_shared<Client>(Client{user, limiter_.AllowanceOf(user)});
  Relay::Events events{
      .opened = [this](base::UniqueFd for_grpc) { serve_(std::move(for_grpc)); },
      .ended = [this, client](const absl::Status& failure) { Close(*client, failure); }};
  auto relay = std::make_unique<Connection>(control_, *std::move(socket), client->allowance,
                                            std::move(events));
  client->connection = relay->TagCalls();
  relay->client = *client;
  connections_[client->connection] = std::move(relay);
}

absl::StatusOr<ClientConnections::Client> ClientConnections::ClientOf(
    const std::string& tag) const {
  const auto found = connections_.find(tag);
  if (found != connections_.end()) return found->second->client;
  return absl::UnauthenticatedError(
      absl::StrCat("the call's connection has gone, or it has the metadata ", kConnectionTagKey,
                   ", which only the daemon may set"));
}

void ClientConnections::CloseAll() { connections_.clear(); }

absl::StatusOr<Charge> ClientConnections::ChargeFor(const Client& client, uint64_t bytes) {
  absl::StatusOr<Charge> charge = client.allowance->Take(Quota::kMemory, bytes);
  if (charge.ok()) return charge;
  Close(client, TooManyOpenCalls());
  return TooManyOpenCalls();
}

void ClientConnections::Close(const Client& client, const absl::Status& reason) {
  if (connections_.erase(client.connection) != 0 && !reason.ok()) {
    limiter_.NoteExpulsion(client.user, reason);
  }
}

}  // namespace npulink::daemon
