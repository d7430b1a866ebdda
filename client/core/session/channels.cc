#include "client/core/session/channels.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::internal {
namespace {

// Keeps each call's turn on the daemon's control loop short.
constexpr size_t kChannelsPerCall = 2048;
constexpr uint32_t kLastGeneration = (uint32_t{1} << 30) - 1;

absl::Status CheckCount(size_t count) {
  if (count >= 1 && count <= kMaxChannels) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a call takes 1 to ", kMaxChannels, " channels, not ", count));
}

void AddHandles(absl::Span<const ChannelId> channels,
                google::protobuf::RepeatedField<uint64_t>& handles) {
  const auto count = static_cast<int>(channels.size());
  handles.Reserve(count);
  std::memcpy(handles.AddNAlreadyReserved(count), channels.data(), count * sizeof(ChannelId));
}

void DescribeChannel(ChannelId id, const ChannelOptions& options, v1::ChannelSpec& spec) {
  spec.set_handle(static_cast<uint64_t>(id));
  // This encoding keeps different keys apart, and a message must hold UTF-8.
  spec.set_key(absl::CHexEscape(options.key));
  spec.set_remote_ip(base::Printable(options.remote_ip));
  spec.set_dials(options.dials);
  spec.set_signals(options.signals);
  spec.set_holds_cluster_id(options.holds_cluster_id);
  if (!options.regions) return;
  v1::ChannelSpec::Only& only = *spec.mutable_only();
  for (const RegionId region : *options.regions) only.add_regions(static_cast<uint64_t>(region));
}

}  // namespace

Channels::Channels(const SessionConnection& connection)
    : connection_(connection), first_generation_(RandomId().value_or(1) % kLastGeneration + 1) {}

std::vector<ChannelId> Channels::Reserve(uint32_t endpoint, size_t count) {
  std::vector<ChannelId> ids(count);
  const base::Lock lock(mutex_);
  for (ChannelId& id : ids) {
    if (free_slots_.empty()) {
      free_slots_.push_back(slots_.size());
      slots_.push_back({.generation = first_generation_});
    }
    const uint32_t index = free_slots_.back();
    free_slots_.pop_back();
    slots_[index].endpoint = endpoint;
    id = ChannelId{uint64_t{slots_[index].generation} << 32 | index};
  }
  return ids;
}

void Channels::Recycle(absl::Span<const ChannelId> channels, bool reusable) {
  const base::Lock lock(mutex_);
  for (const ChannelId id : channels) {
    const auto index = static_cast<uint32_t>(id);
    if (index >= slots_.size()) continue;
    Slot& slot = slots_[index];
    if (slot.endpoint == 0 || slot.generation != static_cast<uint64_t>(id) >> 32) continue;
    slot = {.generation = slot.generation % kLastGeneration + 1};
    // A slot that has had every generation is never used again.
    if (reusable && slot.generation != first_generation_) free_slots_.push_back(index);
  }
}

void Channels::Forget(uint32_t endpoint) { Recycle(ByEndpoint()[endpoint]); }

std::map<uint32_t, std::vector<ChannelId>> Channels::ByEndpoint() {
  std::map<uint32_t, std::vector<ChannelId>> open;
  const base::Lock lock(mutex_);
  for (size_t index = 0; index < slots_.size(); ++index) {
    const auto [generation, endpoint] = slots_[index];
    if (endpoint != 0) open[endpoint].push_back(ChannelId{uint64_t{generation} << 32 | index});
  }
  return open;
}

absl::StatusOr<std::vector<ChannelId>> Channels::Open(uint32_t endpoint,
                                                      absl::Span<const ChannelOptions> options,
                                                      std::chrono::milliseconds timeout) {
  RETURN_IF_ERROR(CheckCount(options.size()));
  // All go on one connection, which is taken first, since a restarted daemon is told that reserved
  // ids are lost.
  ASSIGN_OR_RETURN(const auto daemon, connection_.AwaitDaemon(Clock::now() + kControlTimeout));
  std::vector<ChannelId> ids = Reserve(endpoint, options.size());
  for (size_t first = 0; first < ids.size(); first += kChannelsPerCall) {
    const size_t end = std::min(first + kChannelsPerCall, ids.size());
    v1::OpenChannelsRequest request;
    request.set_endpoint(endpoint);
    request.set_timeout_ms(static_cast<uint32_t>(timeout.count()));
    for (size_t i = first; i < end; ++i)
      DescribeChannel(ids[i], options[i], *request.add_channels());
    v1::OpenChannelsResponse response;
    if (absl::Status status = daemon->Call(request, response); !status.ok()) {
      // What a silent daemon may have opened stays until its endpoint closes.
      if (absl::IsDeadlineExceeded(status)) {
        Recycle(absl::MakeSpan(ids).subspan(end));
      } else {
        Close(ids).IgnoreError();
      }
      return status;
    }
  }
  return ids;
}

absl::Status Channels::Close(absl::Span<const ChannelId> channels) {
  for (size_t first = 0; first < channels.size(); first += kChannelsPerCall) {
    const absl::Span<const ChannelId> some = channels.subspan(first, kChannelsPerCall);
    v1::CloseChannelsRequest request;
    AddHandles(some, *request.mutable_handles());
    v1::CloseChannelsResponse response;
    const std::shared_ptr<const DaemonConnection> daemon = connection_.daemon();
    absl::Status status = daemon->CallToRelease(request, response, kControlTimeout);
    if (absl::IsDeadlineExceeded(status)) {
      return absl::DataLossError(absl::StrCat("the channels are unfenced: ", status.message()));
    }
    // A daemon that has ended has closed them all.
    if (!status.ok() && !daemon->HasEnded()) return status;
    Recycle(some, /*reusable=*/status.ok());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ChannelStatus>> Channels::Await(
    absl::Span<const ChannelId> channels, std::chrono::milliseconds patience) const {
  RETURN_IF_ERROR(CheckCount(channels.size()));
  v1::GetChannelStatusRequest request;
  AddHandles(channels, *request.mutable_handles());
  request.set_wait_ms(static_cast<uint32_t>(patience.count()));
  v1::GetChannelStatusResponse response;
  RETURN_IF_ERROR(connection_.Call(request, response, patience + kControlTimeout));
  if (response.statuses().size() != channels.size()) {
    return absl::InternalError("npulinkd gave the wrong number of statuses");
  }
  std::vector<ChannelStatus> statuses(channels.size());
  std::memcpy(statuses.data(), response.statuses().data(), statuses.size());
  return statuses;
}

}  // namespace npulink::internal
