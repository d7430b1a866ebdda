// How a tcp connection shows that it is the lane which two daemons agreed on.
//
// The end that listens draws a secret for one connection, and sends it in an invitation over the
// encrypted control connection. The secret never appears on the lane. There, the listener sends a
// random challenge, the caller a greeting, and the listener an answer. The last two each carry an
// HMAC of what came before, so neither can be altered, or used on another connection.

#ifndef NPULINK_DRIVER_TCP_HANDSHAKE_H_
#define NPULINK_DRIVER_TCP_HANDSHAKE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace npulink::driver::tcp {

using Secret = std::array<unsigned char, 32>;

absl::StatusOr<Secret> DrawSecret();
// HMAC-SHA-256 of the other three arguments.
Secret Derive(const Secret& secret, absl::string_view purpose, uint64_t number,
              const Secret& context = {});

struct Invitation {
  Secret secret{};
  uint64_t port = 0;
  // It tells the listener which secret to try.
  uint64_t lane = 0;
};

struct Greeting {
  static Greeting To(const Secret& challenge, const Invitation& invitation, bool trusts_network);
  bool Proves(const Secret& secret, const Secret& challenge) const;

  uint64_t lane = 0;
  uint64_t trusts_network = 0;
  Secret proof{};
};

struct Answer {
  static Answer To(const Greeting& greeting, const Secret& secret, bool trusts_network);
  bool Proves(const Secret& secret, const Greeting& greeting) const;

  uint64_t trusts_network = 0;
  Secret proof{};
};

// A new socket always has room for a step of the handshake.
absl::Status SendWhole(int socket, const void* bytes, size_t size);
template <typename Step>
absl::Status SendWhole(int socket, const Step& step) {
  return SendWhole(socket, &step, sizeof(step));
}

// Adds to `received`, and says whether all `size` bytes have come.
absl::StatusOr<bool> ReceiveRest(int socket, void* bytes, size_t size, size_t& received);

// A step of the handshake, which may come in pieces.
template <typename Step>
class Incoming {
 public:
  absl::StatusOr<bool> Receive(int socket) {
    return ReceiveRest(socket, &value_, sizeof(value_), received_);
  }
  const Step& value() const { return value_; }

 private:
  Step value_{};
  size_t received_ = 0;
};

}  // namespace npulink::driver::tcp

#endif  // NPULINK_DRIVER_TCP_HANDSHAKE_H_
