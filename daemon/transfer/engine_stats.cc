// This part of the transfer engine counts transfers, and names those that fail.

#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/transfer/transfer_engine.h"

namespace npulink::daemon {

void TransferEngine::Enter(Role role, uint64_t id, Transfer& transfer) {
  const TransferEnd& end = *transfer.end;
  const ChannelAccess* const access = end.access();
  // Both ends of a copy are one session's, so only one counts.
  if (end.extents().size() == 0 || (access == nullptr && role == Role::kSource)) return;
  transfer.entry.emplace(lane_stats_.StatsOf(end.session().user),
                         Progress{.id = id,
                                  .channel = access != nullptr ? access->channel : 0,
                                  .session = end.session().id,
                                  .user = end.session().user,
                                  .direction = access != nullptr ? WayOf(role) : Direction::kCopy,
                                  .bytes_total = end.extents().size(),
                                  .began = transfer.last_progress,
                                  .last_progress = transfer.last_progress});
}

void TransferEngine::Advance(Role role, Transfer& transfer, uint32_t bytes) {
  transfer.last_progress = loop_.Now();
  if (transfer.entry) transfer.entry->Advance(bytes, transfer.last_progress);
  if (ChannelAccess* access = transfer.end->access()) {
    (role == Role::kSource ? access->bytes_sent : access->bytes_received) += bytes;
  }
}

absl::Status TransferEngine::Settle(Transfer& transfer, const absl::Status& result) {
  if (!transfer.entry) return result;
  if (result.ok()) {
    transfer.entry->Succeed(loop_.Now());
    return result;
  }
  const Progress& progress = transfer.entry->progress();
  lane_stats_.Fail(progress, result, loop_.Now());
  // The id goes in front, since a long text is cut short on its way to the application.
  return {result.code(),
          absl::StrCat("transfer ", TransferName(progress.id), ": ", result.message())};
}

void TransferEngine::NoteRefusal(Role role, const MessageHeader& header,
                                 const absl::Status& refusal) {
  if (header.amount == 0 || header.kind == MessageKind::kCheck) return;
  const driver::Clock::time_point now = loop_.Now();
  Progress refused{.id = header.transfer,
                   .channel = header.channel,
                   .direction = WayOf(role),
                   .bytes_total = header.amount,
                   .began = now,
                   .last_progress = now};
  if (const std::shared_ptr<ChannelAccess> access = find_channel_(header.channel)) {
    refused.session = access->session->id;
    refused.user = access->session->user;
  }
  lane_stats_.Fail(refused, refusal, now);
}

}  // namespace npulink::daemon
