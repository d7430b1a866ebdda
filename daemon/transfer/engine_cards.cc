// This part of the transfer engine moves card memory over the cards' own ports.
//
//   kCardAsk ->, <- kCardGrant, the destination's card reads, kCardDone ->, <- kCardHeld
//
// Whatever goes wrong, the rest of the transfer is staged.

#include <algorithm>
#include <cstring>

#include "absl/random/random.h"
#include "daemon/transfer/transfer_engine.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// A card takes longer to start a read than a smaller transfer takes to be staged.
constexpr uint64_t kLeastCardBytes = 64 << 10;
constexpr uint64_t kMostCardBytes = 16 << 20;
constexpr uint64_t kMostCardPieces = 4096;
constexpr size_t kCardReadsAtOnce = 4;
constexpr uint64_t kSampleBytes = 64;

absl::StatusOr<driver::Spans> CardPlaceOf(const TransferEnd& end, uint64_t offset,
                                          uint64_t length) {
  driver::Spans place;
  if (end.extents().Slice(offset, length, 16 * kMostCardPieces, place) == length) return place;
  return absl::AbortedError("the pieces are too small for the cards");
}

absl::StatusOr<std::string> SampleOf(const TransferEnd& end, uint64_t offset, uint64_t length,
                                     driver::DeviceContext& context) {
  std::string sample(std::min(length, kSampleBytes), '\0');
  ASSIGN_OR_RETURN(const driver::Spans place, CardPlaceOf(end, offset, sample.size()));
  RETURN_IF_ERROR(context.Copy({driver::Span(sample.data(), sample.size())}, place));
  return sample;
}

// A read that writes nothing must not pass because the right bytes were there already.
absl::Status Scramble(const TransferEnd& end, uint64_t offset, uint64_t length,
                      driver::DeviceContext& context) {
  std::vector<uint8_t> noise(std::min(length, kSampleBytes));
  absl::BitGen random;
  for (uint8_t& byte : noise) byte = absl::Uniform<uint8_t>(random);
  ASSIGN_OR_RETURN(const driver::Spans place, CardPlaceOf(end, offset, noise.size()));
  return context.Copy(place, {driver::Span(noise.data(), noise.size())});
}

absl::Status CardStatusOf(const MessageHeader& header, absl::string_view text) {
  if (header.code == 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(header.code), absl::StrCat("at the source, ", text)};
}

}  // namespace

template <typename Work, typename Continuation>
void TransferEngine::OnCard(Role role, uint64_t id, Work work, Continuation next) {
  const std::shared_ptr<TransferEnd>& end = Find(role, id)->end;
  end->Submit(kMostCardBytes,
              [&loop = loop_, weak = weak_from_this(), role, id, end, work = std::move(work),
               next = std::move(next)](driver::DeviceContext& context) mutable {
                if (end->IsOver()) return;
                loop.Post([weak, role, id, end, next = std::move(next),
                           result = work(*end, context)]() mutable {
                  const std::shared_ptr<TransferEngine> self = weak.lock();
                  if (self != nullptr && !end->ended())
                    next(*self->Find(role, id), std::move(result));
                });
              });
}

bool TransferEngine::BeginCardReads(uint64_t id, Transfer& transfer) {
  const TransferEnd& end = *transfer.end;
  const Extents& extents = end.extents();
  if (!extents.opaque() || lane_->reaches_device_memory() || extents.size() < kLeastCardBytes ||
      end.checksums() != nullptr || end.reduction() || end.in_order() ||
      !end.session().device->has_card_lane()) {
    return false;
  }
  transfer.card_reads = std::make_unique<CardReads>();
  transfer.card_reads->stretch_bytes = std::clamp(
      extents.size() / extents.pieces() * kMostCardPieces, kLeastCardBytes, kMostCardBytes);
  AskCards(id, transfer);
  return true;
}

void TransferEngine::AskCards(uint64_t id, Transfer& transfer) {
  CardReads& reads = *transfer.card_reads;
  const uint64_t size = transfer.end->extents().size();
  while (reads.open.size() < kCardReadsAtOnce && transfer.asked < size) {
    reads.open[transfer.asked] = {};
    SendCardStep(MessageKind::kCardAsk, id, transfer, transfer.asked);
    transfer.asked += transfer.CardLength(transfer.asked);
  }
}

void TransferEngine::SendCardStep(MessageKind kind, uint64_t id, const Transfer& transfer,
                                  uint64_t offset) {
  const uint32_t length = transfer.CardLength(offset);
  Send({.kind = kind, .transfer = id, .amount = offset},
       {reinterpret_cast<const char*>(&length), sizeof(length)});
}

void TransferEngine::ServeCardStep(const MessageHeader& header, absl::string_view length_bytes) {
  Transfer* const transfer = Find(Role::kSource, header.transfer);
  if (transfer == nullptr) return;
  uint32_t length = 0;
  if (length_bytes.size() == sizeof(length))
    std::memcpy(&length, length_bytes.data(), sizeof(length));
  const uint64_t size = transfer->end->extents().size();
  if (length == 0 || length > std::min(size, kMostCardBytes) || header.amount > size - length ||
      ++transfer->card_jobs > kCardReadsAtOnce) {
    return End(Role::kSource, header.transfer,
               absl::InternalError("the destination asked the cards for more than it may"));
  }
  const bool grants = header.kind == MessageKind::kCardAsk;
  const auto answer = [this, header, grants, length](Transfer& source,
                                                     const absl::StatusOr<std::string>& body) {
    --source.card_jobs;
    source.served |= body.ok();
    if (body.ok() && !grants) Advance(Role::kSource, source, length);
    Send({.kind = grants ? MessageKind::kCardGrant : MessageKind::kCardHeld,
          .code = static_cast<uint16_t>(body.status().code()),
          .transfer = header.transfer,
          .amount = header.amount},
         body.ok() ? *body : body.status().message());
  };
  if (!transfer->end->extents().opaque())
    return answer(*transfer, absl::AbortedError("the memory is the host's"));
  if (!transfer->end->session().device->has_card_lane())
    return answer(*transfer, absl::FailedPreconditionError("the card lane is off"));
  OnCard(
      Role::kSource, header.transfer,
      [grants, offset = header.amount, length](
          const TransferEnd& end, driver::DeviceContext& context) -> absl::StatusOr<std::string> {
        // This copy also fails if the owner has died and taken its pages from under the read.
        if (!grants) return SampleOf(end, offset, length, context);
        ASSIGN_OR_RETURN(const driver::Spans place, CardPlaceOf(end, offset, length));
        return context.Grant(place);
      },
      answer);
}

void TransferEngine::OnCardGrant(const MessageHeader& header, absl::string_view grant) {
  const uint64_t id = header.transfer;
  const uint64_t offset = header.amount;
  Transfer* const transfer = Find(Role::kDestination, id);
  CardRead* const read = transfer != nullptr ? transfer->FindCardRead(offset) : nullptr;
  if (read == nullptr || std::exchange(read->granted, true)) return;
  if (header.code != 0) return SettleCardRead(id, *transfer, offset, CardStatusOf(header, grant));
  OnCard(
      Role::kDestination, id,
      [offset, length = transfer->CardLength(offset), text = std::string(grant)](
          const TransferEnd& end, driver::DeviceContext& context) -> absl::StatusOr<CardRead> {
        ASSIGN_OR_RETURN(const driver::Spans place, CardPlaceOf(end, offset, length));
        CardRead done{.granted = true};
        ASSIGN_OR_RETURN(done.link, context.LinkFor(text, place));
        const bool checks = !done.link->proven();
        if (checks) RETURN_IF_ERROR(Scramble(end, offset, length, context));
        RETURN_IF_ERROR(done.link->Read(text, place, [&end] { return end.IsOver(); }));
        if (checks) {
          ASSIGN_OR_RETURN(done.sample, SampleOf(end, offset, length, context));
        }
        return done;
      },
      [this, id, offset](Transfer& destination, absl::StatusOr<CardRead> done) {
        if (!done.ok()) return SettleCardRead(id, destination, offset, done.status());
        *destination.FindCardRead(offset) = *std::move(done);
        SendCardStep(MessageKind::kCardDone, id, destination, offset);
      });
}

void TransferEngine::OnCardHeld(const MessageHeader& header, absl::string_view sample) {
  Transfer* const transfer = Find(Role::kDestination, header.transfer);
  CardRead* const read = transfer != nullptr ? transfer->FindCardRead(header.amount) : nullptr;
  if (read == nullptr || read->link == nullptr) return;
  const std::shared_ptr<driver::CardLink> link = std::move(read->link);
  absl::Status result = CardStatusOf(header, sample);
  if (result.ok() && !read->sample.empty()) {
    if (read->sample != sample)
      result =
          absl::DataLossError("a read between cards reported success, and brought the wrong bytes");
    link->Judge(result);
  }
  SettleCardRead(header.transfer, *transfer, header.amount, result);
}

void TransferEngine::SettleCardRead(uint64_t id, Transfer& transfer, uint64_t offset,
                                    const absl::Status& result) {
  CardReads& reads = *transfer.card_reads;
  if (result.ok()) {
    reads.open.at(offset).landed = true;
  } else {
    reads.open.erase(offset);
    if (!std::exchange(reads.failed, true) && !absl::IsAborted(result))
      lane_stats_.FallBackFromCards(result, loop_.Now());
  }
  for (const CardRead* next = nullptr;
       (next = transfer.FindCardRead(transfer.landed)) != nullptr && next->landed;) {
    const uint32_t length = transfer.CardLength(transfer.landed);
    reads.open.erase(transfer.landed);
    transfer.landed += length;
    Advance(Role::kDestination, transfer, length);
    lane_stats_.CountCardBytes(length);
  }
  if (transfer.complete()) return End(Role::kDestination, id, absl::OkStatus());
  if (!reads.failed) return AskCards(id, transfer);
  if (!std::ranges::all_of(reads.open, [](const auto& entry) { return entry.second.landed; }))
    return;
  transfer.card_reads.reset();
  transfer.asked = transfer.landed;
  BeginReading(id, transfer);
}

}  // namespace npulink::daemon
