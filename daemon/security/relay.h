// Carries one connection between its socket and gRPC.
//
// gRPC cannot choose a source address, bound or close single connections, put TLS on a socket
// that it is given, or say why a handshake failed. So it gets one end of a socket pair instead, and
// a subclass serves the real socket.

#ifndef NPULINK_DAEMON_SECURITY_RELAY_H_
#define NPULINK_DAEMON_SECURITY_RELAY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "daemon/security/call_tagger.h"
#include "driver/runtime/event_loop.h"

namespace npulink::daemon {

// The object lives on the loop's thread.
class Relay {
 public:
  // Each runs at most once, and never inside a method of the relay.
  struct Events {
    // The handshake, if any, is over. It must not destroy the relay.
    absl::AnyInvocable<void(base::UniqueFd for_grpc)> opened;
    // This is OK if either side simply hung up. It may destroy the relay.
    absl::AnyInvocable<void(const absl::Status& failure)> ended;
  };

  virtual ~Relay() = default;

  // This is for a connection that the daemon has accepted, before it has opened. The result is the
  // tag that its calls will have.
  const std::string& TagCalls() { return tagger_.emplace().tag(); }

 protected:
  // Bytes moved, or 0 if the socket is not ready. kCancelled if the other side has hung up.
  using Progress = absl::StatusOr<size_t>;

  static absl::Status HungUp() { return absl::CancelledError(""); }
  // This takes the result of send() or recv().
  static Progress OfSocket(ssize_t result);

  Relay(driver::EventLoop& loop, Events events) : loop_(loop), events_(std::move(events)) {}

  // The subclass owns the socket. Its destructor calls Detach before it closes it.
  void Attach(const absl::StatusOr<int>& socket);
  // Sends what gRPC has left, if that takes no waiting.
  void Detach();

  // It is called at each event of the socket, until it returns true.
  virtual absl::StatusOr<bool> ShakeHands() { return true; }
  virtual Progress Receive(absl::Span<char> room) = 0;
  virtual Progress Send(absl::string_view bytes) = 0;

 private:
  enum class State : uint8_t { kOpening, kOpen, kEnded };

  struct End {
    int socket = -1;
    driver::EventLoop::Watch watch;
    uint32_t watched = 0;
    bool readable = true;
    // This is what has been read from the other end, and has not fitted into this one yet.
    std::string unsent;
  };

  absl::Status Watch(End& end);
  void OnReady();
  absl::Status Step();
  absl::Status Open();
  Progress Carry(End& from, End& to);
  void Stop(const absl::Status& reason);

  driver::EventLoop& loop_;
  Events events_;
  State state_ = State::kOpening;
  base::UniqueFd pair_end_;
  std::optional<CallTagger> tagger_;
  End outside_;
  End grpc_;
  driver::Timer next_turn_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SECURITY_RELAY_H_
