// What the machine does with no npulink in the way.

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <optional>
#include <vector>

#include "client/cli/harness/contender.h"
#include "client/cli/harness/loopback.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

class MemcpyMover final : public Mover {
 public:
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    auto mover = std::make_unique<MemcpyMover>(party.pool);
    if (party.side == Side::kDecode) {
      ASSIGN_OR_RETURN(mover->source_, Pool::Create(party.scenario.workload, Side::kPrefill,
                                                    party.scenario.memory));
    }
    return mover;
  }

  explicit MemcpyMover(const Pool& destination) : destination_(destination) {}

  absl::Status Move(const BlockTable& table) override {
    if (!source_) return absl::OkStatus();
    for (size_t tensor = 0; tensor < source_->tensors().size(); ++tensor) {
      const Pool::Tensor& from = source_->tensors()[tensor];
      const Pool::Tensor& to = destination_.tensors()[tensor];
      for (size_t i = 0; i < table.source.size(); ++i) {
        std::memcpy(to.block(table.destination[i]), from.block(table.source[i]), to.block_bytes);
      }
    }
    return absl::OkStatus();
  }

 private:
  const Pool& destination_;
  std::optional<Pool> source_;
};

class SocketMover final : public Mover {
 public:
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    ASSIGN_OR_RETURN(BoundSocket bound, BoundSocket::On(party.ip(party.side)));
    if (party.side == Side::kPrefill) {
      if (listen(bound.fd.get(), 1) != 0) return Failure();
      RETURN_IF_ERROR(party.peer.Send(bound.address));
      bound.fd.reset(accept4(bound.fd.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!bound.fd.valid()) return Failure();
    } else {
      ASSIGN_OR_RETURN(const auto server, party.peer.Receive<sockaddr_in>());
      if (connect(bound.fd.get(), reinterpret_cast<const sockaddr*>(&server), sizeof(server)) < 0) {
        return Failure();
      }
    }
    const int on = 1;
    setsockopt(bound.fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    return std::make_unique<SocketMover>(party, std::move(bound.fd));
  }

  SocketMover(const Party& party, base::UniqueFd socket)
      : pool_(party.pool), sending_(party.side == Side::kPrefill), socket_(std::move(socket)) {
    batch_.reserve(IOV_MAX);
  }

  absl::Status Move(const BlockTable& table) override {
    for (const Pool::Tensor& tensor : pool_.tensors()) {
      for (const uint64_t block : sending_ ? table.source : table.destination) {
        batch_.push_back({tensor.block(block), tensor.block_bytes});
        if (batch_.size() == IOV_MAX) RETURN_IF_ERROR(Flush());
      }
    }
    return Flush();
  }

 private:
  static absl::Status Failure() { return absl::ErrnoToStatus(errno, "the bare socket failed"); }

  absl::Status Flush() {
    msghdr rest{.msg_iov = batch_.data(), .msg_iovlen = batch_.size()};
    while (rest.msg_iovlen > 0) {
      const ssize_t moved = sending_ ? sendmsg(socket_.get(), &rest, MSG_NOSIGNAL)
                                     : recvmsg(socket_.get(), &rest, MSG_WAITALL);
      if (moved < 0) return Failure();
      if (moved == 0) return absl::UnavailableError("the bare socket was closed");
      Advance(rest, moved);
    }
    batch_.clear();
    return absl::OkStatus();
  }

  static void Advance(msghdr& rest, size_t bytes) {
    for (; rest.msg_iovlen > 0; ++rest.msg_iov, --rest.msg_iovlen) {
      iovec& piece = *rest.msg_iov;
      if (bytes < piece.iov_len) {
        piece = {static_cast<std::byte*>(piece.iov_base) + bytes, piece.iov_len - bytes};
        return;
      }
      bytes -= piece.iov_len;
    }
  }

  const Pool& pool_;
  const bool sending_;
  base::UniqueFd socket_;
  std::vector<iovec> batch_;
};

}  // namespace

const Contender kMemcpy = {"memcpy", MemcpyMover::Open};
const Contender kSocket = {"socket", SocketMover::Open};

}  // namespace npulink::harness
