// This part of the transfer engine serves signals and calls, which move no bytes.

#include <utility>

#include "daemon/transfer/transfer_engine.h"

namespace npulink::daemon {

void TransferEngine::OnSignal(const MessageHeader& header) {
  const std::shared_ptr<ChannelAccess> access = find_channel_(header.channel);
  const absl::Status verdict = CheckSignal(access.get(), header.amount);
  SendEnded(Role::kDestination, header.transfer, verdict);
  if (!verdict.ok()) return;
  const auto index = static_cast<uint32_t>(header.amount);
  const auto waiter = awaiting_.lower_bound({header.channel, index, 0});
  if (waiter == awaiting_.lower_bound({header.channel, index, UINT64_MAX})) {
    return access->session->signals.Raise(access->handle, index);
  }
  Drop(Role::kDestination, std::get<2>(*waiter), absl::OkStatus());
}

void TransferEngine::OnCall(const MessageHeader& header, absl::string_view call) {
  const uint64_t id = header.transfer;
  auto end = [&]() -> absl::StatusOr<std::shared_ptr<TransferEnd>> {
    if (header.amount != Digest(call, id)) return Damaged("a request");
    const std::shared_ptr<ChannelAccess> access = find_channel_(header.channel);
    if (access == nullptr || access->revoked() || access->session->calls == nullptr) {
      return OtherEndGone();
    }
    return access->session->calls->Receive(access, call,
                                           [&loop = loop_, weak = weak_from_this(), id](
                                               absl::StatusOr<std::string> reply, ReplyKind kind) {
                                             loop.Post([weak, id, reply = std::move(reply), kind] {
                                               if (const auto self = weak.lock())
                                                 self->Reply(id, reply, kind);
                                             });
                                           });
  }();
  if (!end.ok()) return SendEnded(Role::kDestination, id, end.status());
  if (Transfer* transfer = Begin(Role::kDestination, id, *std::move(end))) transfer->call = true;
}

void TransferEngine::Reply(uint64_t id, const absl::StatusOr<std::string>& reply, ReplyKind kind) {
  const Transfer* transfer = Find(Role::kDestination, id);
  if (transfer == nullptr || !transfer->call) return;
  if (!reply.ok()) return End(Role::kDestination, id, reply.status());
  if (kind == ReplyKind::kProgress) {
    return Send({.kind = MessageKind::kProgress, .transfer = id, .amount = Digest(*reply, id)},
                *reply);
  }
  Drop(Role::kDestination, id, absl::OkStatus());
  SendEnded(Role::kDestination, id, absl::OkStatus(), *reply);
}

void TransferEngine::OnProgress(const MessageHeader& header, absl::string_view reply) {
  Transfer* const transfer = Find(Role::kSource, header.transfer);
  if (transfer == nullptr || transfer->on_reply == nullptr) return;
  if (header.amount == Digest(reply, header.transfer)) return transfer->on_reply(reply);
  End(Role::kSource, header.transfer, Damaged("the other end's answer"));
}

}  // namespace npulink::daemon
