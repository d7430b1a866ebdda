// Messages between the processes of a measurement. They all run one program, so a message is a
// plain struct.

#ifndef NPULINK_CLIENT_CLI_HARNESS_WIRE_H_
#define NPULINK_CLIENT_CLI_HARNESS_WIRE_H_

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/base/status_macros.h"
#include "proto/base/unique_fd.h"

namespace npulink::harness {

// Text in a message. What does not fit is cut off.
template <size_t kCapacity>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(absl::string_view text) : size_(text.copy(bytes_.data(), kCapacity)) {}

  absl::string_view view() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, kCapacity> bytes_{};
  size_t size_ = 0;
};

// A status, and how long the work took or what it made.
struct Reply {
  explicit Reply(const absl::Status& status = {}) : code(status.code()), text(status.message()) {}

  absl::StatusCode code;
  FixedText<4096> text;
  double seconds = 0;
};

class Wire {
 public:
  static absl::StatusOr<std::pair<Wire, Wire>> Pair();

  Wire() = default;
  explicit Wire(int socket) : socket_(socket) {}

  int fd() const { return socket_.get(); }

  // Both block, and give kUnavailable once the other end has closed.
  template <typename Message>
  absl::Status Send(const Message& message) const {
    static_assert(std::is_trivially_copyable_v<Message>);
    return SendBytes(&message, sizeof(message));
  }
  template <typename Message>
  absl::StatusOr<Message> Receive() const {
    Message message{};
    RETURN_IF_ERROR(ReceiveBytes(&message, sizeof(message)));
    return message;
  }

 private:
  absl::Status SendBytes(const void* message, size_t bytes) const;
  absl::Status ReceiveBytes(void* message, size_t bytes) const;

  base::UniqueFd socket_;
};

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_WIRE_H_
