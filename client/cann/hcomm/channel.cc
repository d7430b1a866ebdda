#include "client/cann/hcomm/channel.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/registry.h"

namespace npulink::hcomm {
namespace {

// For a daemon's answer, beyond the time that its task may take.
constexpr std::chrono::seconds kAnswerTimeout{10};
constexpr std::chrono::milliseconds kLinger{200};

// After the time-out the tasks are ended, so that the caller may use their memory again.
absl::Status Finish(const Stream& stream, std::chrono::milliseconds timeout) {
  absl::Status status = stream.Synchronize(timeout);
  if (!absl::IsDeadlineExceeded(status) || FailedTask(status)) return status;
  RETURN_IF_ERROR(stream.Abort());
  // A task may have failed just before the abort. That belongs to this call, not to the next.
  absl::Status late = stream.Synchronize(kLinger);
  return FailedTask(late) ? late : status;
}

}  // namespace

Channel::Channel(ChannelId id, std::shared_ptr<const Terms> terms)
    : id_(id), terms_(std::move(terms)) {}

// A failed channel passes. Its tasks fail with the cause, and it may still hold notifies.
absl::Status Channel::CheckJoined() {
  if (joined_) return absl::OkStatus();
  // The vendor's create waits for an HCCS peer, so programs do not poll for one.
  const bool hccs = endpoint().description().protocol == COMM_PROTOCOL_HCCS;
  ASSIGN_OR_RETURN(const std::vector<ChannelStatus> statuses,
                   endpoint().session().AwaitChannels(
                       {id_}, hccs ? endpoint().timeouts().connect : kConnectPatience));
  if (statuses.front() == ChannelStatus::kConnecting) {
    return absl::FailedPreconditionError(
        "the channel is still connecting; poll HcommChannelGetStatus until it is ready");
  }
  if (statuses.front() == ChannelStatus::kTimedOut) {
    return absl::FailedPreconditionError(
        "the channel's other end did not come within HCCL_CONNECT_TIMEOUT; destroy the channel");
  }
  joined_ = true;
  return absl::OkStatus();
}

// An import may be another peer's, or outside the other end's memHandles, so that end is asked
// about it once.
absl::Status Channel::CheckRemote(Range range) {
  const std::vector<ImportedMemory::Import> imports = endpoint().imports().Holding(range);
  {
    const base::Lock lock(mutex_);
    const auto is_confirmed = [&](const auto& import) {
      mutex_.AssertHeld();
      return confirmed_.contains(import.id);
    };
    if (std::ranges::any_of(imports, is_confirmed)) return absl::OkStatus();
  }
  for (const ImportedMemory::Import& import : imports) {
    const absl::Status status = endpoint().native().CheckRemote(id_, import.range, kAnswerTimeout);
    if (absl::IsOutOfRange(status)) continue;
    RETURN_IF_ERROR(status);
    const base::Lock lock(mutex_);
    confirmed_.insert(import.id);
    return absl::OkStatus();
  }
  return endpoint().native().CheckRemote(id_, range, kAnswerTimeout);
}

absl::Status Channel::Put(const Stream& stream, const Transfer& transfer) {
  if (transfer.notify) RETURN_IF_ERROR(CheckNotify(*transfer.notify, terms_->notifies));
  if (transfer.bytes > 0) {
    const bool writes = transfer.direction == Transfer::Direction::kWrite;
    const Range from = {NumberOf(transfer.src), transfer.bytes};
    const Range to = {NumberOf(transfer.dst), transfer.bytes};
    RETURN_IF_ERROR(CheckJoined());
    RETURN_IF_ERROR(endpoint().memory().Check(writes ? from : to, terms_->regions));
    RETURN_IF_ERROR(CheckRemote(writes ? to : from));

    const Remote remote = {endpoint().native(), id_};
    const Selection source = absl::MakeConstSpan(&from, 1);
    const Selection destination = absl::MakeConstSpan(&to, 1);
    // As on one RoCE queue, transfers keep their order, and none lands after one that has failed.
    const TransferOptions options = {
        .timeout = endpoint().timeouts().execute, .reduction = transfer.reduction, .chained = true};
    RETURN_IF_ERROR(writes ? stream.Push(remote, source, destination, options)
                           : stream.Pull(remote, source, destination, options));
  }
  return transfer.notify ? QueueRecord(stream, *transfer.notify) : absl::OkStatus();
}

absl::Status Channel::Queue(const Stream& stream, const Transfer& transfer) {
  RETURN_IF_ERROR(Put(stream, transfer));
  has_queued_transfers_ = true;
  return absl::OkStatus();
}

absl::Status Channel::QueueRecord(const Stream& stream, uint32_t notify) {
  RETURN_IF_ERROR(CheckNotify(notify, terms_->notifies));
  RETURN_IF_ERROR(CheckJoined());
  return stream.Signal(endpoint().native(), id_, notify);
}

absl::Status Channel::QueueWait(const Stream& stream, uint32_t notify,
                                std::chrono::milliseconds timeout) {
  RETURN_IF_ERROR(CheckNotify(notify, terms_->notifies));
  RETURN_IF_ERROR(CheckJoined());
  return stream.WaitSignal(endpoint().native(), id_, notify, timeout);
}

absl::StatusOr<Stream> Channel::DirectStream() {
  const base::Lock lock(mutex_);
  if (!direct_stream_) {
    ASSIGN_OR_RETURN(direct_stream_, endpoint().BorrowStream());
  }
  return *direct_stream_;
}

std::optional<Stream> Channel::DirectStreamIfAny() {
  const base::Lock lock(mutex_);
  return direct_stream_;
}

absl::Status Channel::Submit(const Transfer& transfer) {
  ASSIGN_OR_RETURN(const Stream stream, DirectStream());
  return Put(stream, transfer);
}

absl::Status Channel::Record(uint32_t notify) {
  ASSIGN_OR_RETURN(const Stream stream, DirectStream());
  return QueueRecord(stream, notify);
}

// On a stream of its own, so that it holds up neither transfers nor other waits.
absl::Status Channel::Wait(uint32_t notify, std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(Stream stream, endpoint().BorrowStream());
  absl::Status status = QueueWait(stream, notify, timeout);
  if (status.ok()) status = Finish(stream, timeout + kAnswerTimeout);
  if (!absl::IsDataLoss(status)) endpoint().ReturnStream(std::move(stream));
  return status;
}

absl::Status Channel::Fence() {
  const std::optional<Stream> stream = DirectStreamIfAny();
  if (!stream) return absl::OkStatus();
  absl::Status status = Finish(*stream, endpoint().timeouts().execute);
  if (status.ok() || absl::IsDeadlineExceeded(status) || absl::IsDataLoss(status)) return status;
  return Refusal(HCCL_E_NETWORK, status.message());
}

void Channel::Linger(std::chrono::steady_clock::time_point deadline) {
  if (const std::optional<Stream> stream = DirectStreamIfAny()) LingerOn(*stream, deadline);
}

void LingerOn(const Stream& stream, std::chrono::steady_clock::time_point deadline) {
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  if (left.count() > 0) stream.Synchronize(left).IgnoreError();
}

std::chrono::steady_clock::time_point LingerDeadline() {
  return std::chrono::steady_clock::now() + kLinger;
}

}  // namespace npulink::hcomm
