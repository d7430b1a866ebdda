// The C API's transfers that are on no stream.

#include <algorithm>
#include <cstring>

#include "client/core/api/boundary.h"

namespace npulink::internal {
namespace {

absl::Status RunOn(const npulink_endpoint& endpoint, TaskSpec task, milliseconds timeout,
                   std::string* reply = nullptr) {
  RETURN_IF_ERROR(endpoint.CheckOpen());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  task.endpoint = endpoint.id;
  task.flags |= endpoint.task_flags;
  return RunTask(endpoint.impl->tasks(), task, Clock::now() + timeout, reply);
}

npulink_error* RunTransfer(const npulink_endpoint* endpoint, ipc::TaskKind kind, Target target,
                           const npulink_transfer* transfer) {
  return Serve({endpoint}, [&] {
    TransferArguments given;
    RETURN_IF_ERROR(
        given.ReadFrom(transfer, kind == ipc::TaskKind::kCopy ? 0 : NPULINK_TRANSFER_CHECKSUM));
    return RunOn(*endpoint, {kind, 0, target, given.source, given.destination, given.task_flags},
                 given.timeout);
  });
}

npulink_error* StartTransfer(const npulink_endpoint* endpoint, ipc::TaskKind kind, Target target,
                             const npulink_transfer* transfer, npulink_operation** operation) {
  return Serve({endpoint, operation}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    TransferArguments given;
    RETURN_IF_ERROR(given.ReadFrom(transfer, NPULINK_TRANSFER_CHECKSUM));
    ASSIGN_OR_RETURN(const milliseconds timeout, CheckTimeout(given.timeout));
    const auto flags = static_cast<uint8_t>(given.task_flags | endpoint->task_flags);
    const Deadline deadline = Clock::now() + timeout;
    return StartOperation(*endpoint,
                          {kind, endpoint->id, target, given.source, given.destination, flags},
                          deadline, deadline, operation);
  });
}

}  // namespace

extern "C" {

npulink_error* npulink_endpoint_pull(npulink_endpoint* endpoint, npulink_target target,
                                     const npulink_transfer* transfer) {
  return RunTransfer(endpoint, ipc::TaskKind::kPull, TargetOf(target), transfer);
}

npulink_error* npulink_endpoint_push(npulink_endpoint* endpoint, npulink_target target,
                                     const npulink_transfer* transfer) {
  return RunTransfer(endpoint, ipc::TaskKind::kPush, TargetOf(target), transfer);
}

npulink_error* npulink_endpoint_copy(npulink_endpoint* endpoint, const npulink_transfer* transfer) {
  return RunTransfer(endpoint, ipc::TaskKind::kCopy, {}, transfer);
}

npulink_error* npulink_endpoint_start_pull(npulink_endpoint* endpoint, npulink_target target,
                                           const npulink_transfer* transfer,
                                           npulink_operation** operation) {
  return StartTransfer(endpoint, ipc::TaskKind::kPull, TargetOf(target), transfer, operation);
}

npulink_error* npulink_endpoint_start_push(npulink_endpoint* endpoint, npulink_target target,
                                           const npulink_transfer* transfer,
                                           npulink_operation** operation) {
  return StartTransfer(endpoint, ipc::TaskKind::kPush, TargetOf(target), transfer, operation);
}

npulink_error* npulink_endpoint_check_remote(npulink_endpoint* endpoint, uint64_t channel,
                                             npulink_range range, int64_t timeout_ms) {
  return Serve({endpoint}, [&] {
    const Range bytes{range.address, range.length};
    return RunOn(*endpoint,
                 {.kind = ipc::TaskKind::kCheck,
                  .target = ChannelId{channel},
                  .first = Selection(absl::MakeConstSpan(&bytes, 1))},
                 milliseconds(timeout_ms));
  });
}

npulink_error* npulink_endpoint_resolve(npulink_endpoint* endpoint, npulink_target target,
                                        int64_t timeout_ms, uint64_t* channel) {
  return Serve({endpoint, channel}, [&] {
    std::string reply;
    RETURN_IF_ERROR(RunOn(*endpoint,
                          {.kind = ipc::TaskKind::kResolve,
                           .target = TargetOf(target),
                           .second = RoomForReply{sizeof(*channel)}},
                          milliseconds(timeout_ms), &reply));
    std::memcpy(channel, reply.data(), std::min(reply.size(), sizeof(*channel)));
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace npulink::internal
