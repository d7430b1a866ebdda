#include "client/core/calls.h"

#include <string>

#include "client/core/fork_guard.h"
#include "proto/ipc/status_macros.h"

namespace npulink::internal {

absl::StatusOr<v1::Reply> ParseReply(const absl::StatusOr<std::string>& reply) {
  RETURN_IF_ERROR(reply.status());
  v1::Reply parsed;
  if (parsed.ParseFromString(*reply)) return parsed;
  return absl::InternalError("the reply to a call is malformed");
}

absl::StatusOr<v1::Reply> CallDesk(TaskRing& ring, uint32_t endpoint, std::optional<Target> target,
                                   const v1::Call& call, std::chrono::milliseconds timeout) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  const std::string request = call.SerializeAsString();
  std::string reply;
  RETURN_IF_ERROR(ring.Run({target ? ipc::TaskKind::kCall : ipc::TaskKind::kOwnCall, endpoint,
                            target.value_or(Target()), absl::string_view(request), kSmallReply},
                           Clock::now() + timeout, &reply));
  return ParseReply(reply);
}

}  // namespace npulink::internal
