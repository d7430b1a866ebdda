// The mover's part in naming and counting transfers.

#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/transfer/mover.h"

namespace npulink::daemon {

Mover::Mover(driver::Executor& loop, driver::Lane& lane, bool dials, FindConduit find_conduit,
             Meter meter)
    : loop_(loop),
      lane_(lane),
      find_conduit_(std::move(find_conduit)),
      meter_(std::move(meter)),
      last_id_(meter_.FirstTransferId(dials)) {}

void Mover::Enter(Role role, uint64_t id, Transfer& transfer) {
  const Side& side = *transfer.side;
  const Conduit* const conduit = side.conduit();
  // Both ends of a copy are one session's, so only one counts.
  if (side.extents().size() == 0 || (conduit == nullptr && role == Role::kSource)) return;
  transfer.entry.emplace(meter_.TallyOf(side.memory().user),
                         Progress{.id = id,
                                  .channel = conduit != nullptr ? conduit->channel : 0,
                                  .session = side.memory().owner,
                                  .user = side.memory().user,
                                  .direction = conduit != nullptr ? WayOf(role) : Direction::kCopy,
                                  .bytes_total = side.extents().size(),
                                  .began = transfer.last_progress,
                                  .last_progress = transfer.last_progress});
}

void Mover::Advance(Role role, Transfer& transfer, uint32_t bytes) {
  transfer.last_progress = loop_.Now();
  if (transfer.entry) transfer.entry->Advance(bytes, transfer.last_progress);
  if (Conduit* conduit = transfer.side->conduit()) {
    (role == Role::kSource ? conduit->bytes_sent : conduit->bytes_received) += bytes;
  }
}

absl::Status Mover::Settle(Transfer& transfer, const absl::Status& result) {
  if (!transfer.entry) return result;
  if (result.ok()) {
    transfer.entry->Succeed(loop_.Now());
    return result;
  }
  const Progress& progress = transfer.entry->progress();
  meter_.Fail(progress, result, loop_.Now());
  // In front, since a long text is cut short on its way to the application.
  return {result.code(),
          absl::StrCat("transfer ", TransferName(progress.id), ": ", result.message())};
}

void Mover::NoteRefusal(Role role, const MessageHeader& header, const absl::Status& refusal) {
  if (header.amount == 0 || header.kind == MessageKind::kCheck) return;
  const driver::Clock::time_point now = loop_.Now();
  Progress refused{.id = header.transfer,
                   .channel = header.channel,
                   .direction = WayOf(role),
                   .bytes_total = header.amount,
                   .began = now,
                   .last_progress = now};
  if (const std::shared_ptr<Conduit> conduit = find_conduit_(header.channel)) {
    refused.session = conduit->memory->owner;
    refused.user = conduit->memory->user;
  }
  meter_.Fail(refused, refusal, now);
}

}  // namespace npulink::daemon
