// The mover's part in signals and calls, which move no bytes. A call's end carries a reply.

#include <utility>

#include "daemon/desk/desk.h"
#include "daemon/transfer/mover.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

void Mover::OnSignal(const MessageHeader& header) {
  const std::shared_ptr<Conduit> conduit = find_conduit_(header.channel);
  const absl::Status verdict = CheckSignal(conduit.get(), header.amount);
  SendEnded(Role::kDestination, header.transfer, verdict);
  if (!verdict.ok()) return;
  const auto index = static_cast<uint32_t>(header.amount);
  const auto waiter = awaiting_.lower_bound({header.channel, index, 0});
  if (waiter == awaiting_.lower_bound({header.channel, index, UINT64_MAX})) {
    return conduit->memory->signals.Raise(conduit->handle, index);
  }
  Drop(Role::kDestination, std::get<2>(*waiter), absl::OkStatus());
}

void Mover::OnCall(const MessageHeader& header, absl::string_view call) {
  const uint64_t id = header.transfer;
  auto side = [&]() -> absl::StatusOr<std::shared_ptr<Side>> {
    if (header.amount != Digest(call, id)) return Damaged("a request");
    const std::shared_ptr<Conduit> conduit = find_conduit_(header.channel);
    if (conduit == nullptr || conduit->revoked()) return OtherEndGone();
    return conduit->memory->desk->Receive(
        conduit, call,
        [&loop = loop_, weak = weak_from_this(), id](absl::StatusOr<std::string> reply) {
          loop.Post([weak, id, reply = std::move(reply)] {
            if (const std::shared_ptr<Mover> self = weak.lock()) self->Reply(id, reply);
          });
        });
  }();
  if (!side.ok()) return SendEnded(Role::kDestination, id, side.status());
  if (Transfer* transfer = Begin(Role::kDestination, id, *std::move(side))) transfer->call = true;
}

void Mover::Reply(uint64_t id, const absl::StatusOr<std::string>& reply) {
  const Transfer* transfer = Find(Role::kDestination, id);
  if (transfer == nullptr || !transfer->call) return;
  if (!reply.ok()) return End(Role::kDestination, id, reply.status());
  Drop(Role::kDestination, id, absl::OkStatus());
  SendEnded(Role::kDestination, id, absl::OkStatus(), *reply);
}

}  // namespace npulink::daemon
