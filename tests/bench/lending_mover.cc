#include "tests/bench/lending_mover.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <future>

#include "client/cli/harness/loopback.h"
#include "driver/spans.h"
#include "proto/base/status_macros.h"
#include "tests/bench/measure.h"

namespace npulink::harness {
namespace {

using bench::Expect;

class LendingConnection {
 public:
  explicit LendingConnection(const Party& party) {
    BoundSocket bound = Expect(BoundSocket::On(party.ip(party.side)));
    socket_ = std::move(bound.fd);
    if (party.side == Side::kPrefill) {
      Expect(listen(socket_.get(), 1) == 0, "listen");
      Expect(party.peer.Send(bound.address));
      socket_.reset(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    } else {
      const auto server = Expect(party.peer.Receive<sockaddr_in>());
      Expect(
          connect(socket_.get(), reinterpret_cast<const sockaddr*>(&server), sizeof(server)) == 0,
          "connect");
    }
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    // It chooses as the daemon does.
    if (setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, "cubic", 5) != 0)
      setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    std::array<int, 2> ends{};
    Expect(pipe2(ends.data(), O_CLOEXEC) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 1 << 20) > 0, "pipe");
    pipe_out_.reset(ends[0]);
    pipe_in_.reset(ends[1]);
  }

  void Send(absl::Span<iovec> pieces) const {
    while (!pieces.empty()) {
      ssize_t left =
          vmsplice(pipe_in_.get(), pieces.data(), std::min<size_t>(pieces.size(), IOV_MAX), 0);
      Expect(left > 0, "vmsplice");
      driver::Consume(pieces, left);
      while (left > 0) {
        const ssize_t sent = splice(pipe_out_.get(), nullptr, socket_.get(), nullptr, left, 0);
        Expect(sent > 0, "splice");
        left -= sent;
      }
    }
  }

  void Receive(absl::Span<iovec> pieces) const {
    while (!pieces.empty()) {
      msghdr room{.msg_iov = pieces.data(), .msg_iovlen = std::min<size_t>(pieces.size(), IOV_MAX)};
      const ssize_t received = recvmsg(socket_.get(), &room, MSG_WAITALL);
      Expect(received > 0, "recvmsg");
      driver::Consume(pieces, received);
    }
  }

 private:
  base::UniqueFd socket_;
  base::UniqueFd pipe_out_;
  base::UniqueFd pipe_in_;
};

class LendingMover final : public Mover {
 public:
  template <int kConnections>
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    auto mover = std::make_unique<LendingMover>(party);
    for (int i = 0; i < kConnections; ++i) mover->connections_.emplace_back(party);
    return mover;
  }

  explicit LendingMover(const Party& party) : party_(party) {}

  absl::Status Move(const BlockTable& table) override {
    const bool sends = party_.side == Side::kPrefill;
    std::vector<std::future<void>> threads;
    threads.reserve(connections_.size());
    for (size_t share = 0; share < connections_.size(); ++share) {
      threads.push_back(std::async(std::launch::async, [&, share] {
        std::vector<iovec> pieces;
        const std::vector<Pool::Tensor>& tensors = party_.pool.tensors();
        for (size_t index = share; index < tensors.size(); index += connections_.size()) {
          for (const uint64_t block : sends ? table.source : table.destination)
            pieces.push_back({tensors[index].block(block), tensors[index].block_bytes});
        }
        sends ? connections_[share].Send(absl::MakeSpan(pieces))
              : connections_[share].Receive(absl::MakeSpan(pieces));
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
    return absl::OkStatus();
  }

 private:
  const Party& party_;
  std::vector<LendingConnection> connections_;
};

}  // namespace

const Contender kOneLendingSocket = {"limit-1", LendingMover::Open<1>};
const Contender kTwoLendingSockets = {"limit-2", LendingMover::Open<2>};

}  // namespace npulink::harness
