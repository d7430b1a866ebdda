// The blocking form of the calls in call.proto.

#ifndef NPULINK_CLIENT_CORE_CALLS_H_
#define NPULINK_CLIENT_CORE_CALLS_H_

#include <chrono>
#include <cstdint>
#include <optional>

#include "client/core/task_ring.h"
#include "npulink/v1/call.pb.h"

namespace npulink::internal {

// Enough for any reply.
inline constexpr RoomForReply kSmallReply{2304};

absl::StatusOr<v1::Reply> ParseReply(const absl::StatusOr<std::string>& reply);

// Without a target, it goes to the endpoint's own desk.
absl::StatusOr<v1::Reply> CallDesk(TaskRing& ring, uint32_t endpoint, std::optional<Target> target,
                                   const v1::Call& call, std::chrono::milliseconds timeout);

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_CALLS_H_
