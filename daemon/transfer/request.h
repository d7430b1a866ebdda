// What a session asks of a path, and the checks that each end makes before any byte moves.

#ifndef NPULINK_DAEMON_TRANSFER_REQUEST_H_
#define NPULINK_DAEMON_TRANSFER_REQUEST_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "daemon/transfer/message.h"
#include "daemon/transfer/transfer_end.h"

namespace npulink::daemon {

enum class Action : uint8_t {
  kPull,
  kPush,
  // Within the session, from `local_source`.
  kCopy,
  // The rest move no bytes, and their end has none. This one only checks the remote selection.
  kCheck,
  // Ends when the other daemon has the signal.
  kSignal,
  kAwaitSignal,
  // This lasts until the other end gives its last reply, or until this end finishes it.
  kCall,
};

struct TransferRequest {
  Action action = Action::kPull;
  std::shared_ptr<TransferEnd> end;
  std::vector<uint64_t> remote_selection;
  std::shared_ptr<TransferEnd> local_source;
  // This comes from ipc::EncodeReduction, or is 0.
  uint16_t reduction = 0;
  // See MessageHeader.
  uint16_t flags = 0;
  uint32_t signal = 0;
  uint64_t claim = 0;
  std::string call;
  // This gets each reply to a call, on the path's loop.
  absl::AnyInvocable<void(absl::string_view)> on_reply;
  // Zero means none.
  std::chrono::milliseconds timeout{};
};

absl::Status OtherEndGone();

// This runs at the end that asks. Readies a destination for its reduction.
absl::Status PrepareRequest(const TransferRequest& request);

// Completes the header of a pull, a push or a check, and gives the body.
absl::string_view EncodeRequest(TransferRequest& request, MessageHeader& header);
// Refuses a transfer within one process that would write bytes which it also reads.
absl::Status CheckApart(const TransferEnd& source, const TransferEnd& destination);
// This runs at the other end, for a pull, a push or a check. `channel access` is null if there is
// no such channel.
absl::StatusOr<std::shared_ptr<TransferEnd>> GrantRequest(std::shared_ptr<ChannelAccess> access,
                                                          const MessageHeader& header,
                                                          absl::string_view selection);

absl::Status CheckSignal(const ChannelAccess* access, uint64_t index);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_REQUEST_H_
