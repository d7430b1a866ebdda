#include "daemon/security/relay.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

constexpr size_t kLoadBytes = 64 << 10;
// Then the loop's other work has its turn.
constexpr int kLoadsInATurn = 16;

}  // namespace

Relay::Progress Relay::OfSocket(ssize_t result) {
  if (result > 0) return result;
  if (result == 0 || errno == ECONNRESET || errno == EPIPE) return HungUp();
  if (errno == EAGAIN) return 0;
  return absl::ErrnoToStatus(errno, "the connection broke");
}

void Relay::Attach(const absl::StatusOr<int>& socket) {
  outside_.socket = socket.value_or(-1);
  const absl::Status status = socket.ok() ? Watch(outside_) : socket.status();
  if (!status.ok()) next_turn_ = loop_.After({}, [this, status] { Stop(status); });
}

void Relay::Detach() {
  grpc_.readable = true;
  if (state_ == State::kOpen) Carry(grpc_, outside_).IgnoreError();
  outside_.watch.reset();
}

// A Unix socket announces room each time that its reader takes something, so it is asked for room
// only while there is something to send.
absl::Status Relay::Watch(End& end) {
  const bool needs_room = state_ == State::kOpening || !end.unsent.empty();
  const uint32_t wanted = EPOLLIN | EPOLLET | (needs_room ? uint32_t{EPOLLOUT} : 0);
  if (std::exchange(end.watched, wanted) == wanted) return absl::OkStatus();
  end.watch.reset();
  ASSIGN_OR_RETURN(end.watch, loop_.WatchFd(end.socket, wanted, [this, &end](uint32_t) {
    end.readable = true;
    OnReady();
  }));
  return absl::OkStatus();
}

void Relay::OnReady() {
  if (const absl::Status status = Step(); !status.ok()) Stop(status);
}

absl::Status Relay::Step() {
  if (state_ == State::kOpening) {
    ASSIGN_OR_RETURN(const bool done, ShakeHands());
    if (!done) return absl::OkStatus();
    RETURN_IF_ERROR(Open());
  }
  for (int load = 0; load < kLoadsInATurn; ++load) {
    // What comes in goes first, since the other side may have said why it hung up.
    ASSIGN_OR_RETURN(const size_t in, Carry(outside_, grpc_));
    const Progress out = Carry(grpc_, outside_);
    if (in != 0 || out.value_or(0) != 0) continue;
    RETURN_IF_ERROR(out.status());
    RETURN_IF_ERROR(Watch(outside_));
    return Watch(grpc_);
  }
  next_turn_ = loop_.After({}, [this] { OnReady(); });
  return absl::OkStatus();
}

absl::Status Relay::Open() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket pair");
  }
  pair_end_.reset(ends[0]);
  grpc_.socket = ends[0];
  state_ = State::kOpen;
  events_.opened(base::UniqueFd(ends[1]));
  return absl::OkStatus();
}

Relay::Progress Relay::Carry(End& from, End& to) {
  thread_local std::vector<char> room(kLoadBytes);
  const bool inward = &to == &grpc_;
  absl::string_view bytes = to.unsent;
  std::string tagged;
  if (bytes.empty() && from.readable) {
    ASSIGN_OR_RETURN(const size_t size,
                     inward ? Receive(absl::MakeSpan(room))
                            : OfSocket(recv(from.socket, room.data(), room.size(), 0)));
    from.readable = size != 0;
    bytes = {room.data(), size};
    if (inward && tagger_ && size != 0) {
      bytes = tagged = tagger_->Pass(bytes);
      // The tagger holds back the start of a frame's header.
      if (bytes.empty()) return size;
    }
  }
  if (bytes.empty()) return 0;
  // If gRPC has gone, its last words are still to be carried out, and their end ends the relay.
  Progress sent =
      inward ? OfSocket(send(to.socket, bytes.data(), bytes.size(), MSG_NOSIGNAL)).value_or(0)
             : Send(bytes);
  std::string(bytes.substr(sent.value_or(0))).swap(to.unsent);
  return sent;
}

void Relay::Stop(const absl::Status& reason) {
  state_ = State::kEnded;
  next_turn_ = {};
  outside_.watch.reset();
  grpc_.watch.reset();
  pair_end_.reset();
  // Closing with input unread would send a reset, which may overtake our last words.
  shutdown(outside_.socket, SHUT_WR);
  std::exchange(events_.ended,
                nullptr)(absl::IsCancelled(reason) ? absl::OkStatus() : absl::Status(reason));
}

}  // namespace npulink::daemon
