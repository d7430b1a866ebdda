// What the transfer engine needs of whoever answers the calls that come for a session.

#ifndef NPULINK_DAEMON_TRANSFER_CALL_HANDLER_H_
#define NPULINK_DAEMON_TRANSFER_CALL_HANDLER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace npulink::daemon {

struct ChannelAccess;
class TransferEnd;

// A call may get any number of replies that report progress, and then a last one or an error.
enum class ReplyKind : uint8_t { kProgress, kLast };
// Any thread may respond. Nothing happens if the caller has hung up.
using Respond = absl::AnyInvocable<void(absl::StatusOr<std::string>, ReplyKind)>;

// Any thread may call it.
class CallHandler {
 public:
  virtual ~CallHandler() = default;

  // The call lasts as long as the end that this gives.
  virtual absl::StatusOr<std::shared_ptr<TransferEnd>> Receive(
      const std::shared_ptr<ChannelAccess>& access, absl::string_view call, Respond respond) = 0;

  // Gives the source of a pull whose selection refers to the block table of a claimed offer.
  virtual absl::StatusOr<std::shared_ptr<TransferEnd>> GrantToClaim(
      const std::shared_ptr<ChannelAccess>& access, uint64_t claim,
      absl::Span<const uint64_t> selection) const = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_CALL_HANDLER_H_
