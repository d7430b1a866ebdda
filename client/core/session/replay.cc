#include "client/core/session/replay.h"

#include "npulink/v1/session.pb.h"
#include "npulink/v1/stream.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::internal {
namespace {

// Their descriptors wait in the socket until the call comes.
constexpr int kSegmentsPerCall = 64;
// These keep each call's turn on the daemon's control loop short.
constexpr int kRegionsPerCall = 4096;
constexpr int kLostChannelsPerCall = 2048;

absl::Status ReplayEndpoints(const SessionRecord& record, const SessionConnection& connection,
                             const DaemonConnection& daemon) {
  for (const auto& [id, options] : record.endpoints) {
    v1::OpenEndpointRequest request;
    request.set_endpoint(id);
    ASSIGN_OR_RETURN(const int device, connection.devices().NodeId(options.device));
    request.set_device(device);
    request.set_cluster_id(options.cluster_id);
    v1::OpenEndpointResponse response;
    RETURN_IF_ERROR(daemon.Call(request, response));
  }
  return absl::OkStatus();
}

absl::Status ReplayMemory(const SessionRecord& record, driver::Exporter& exporter,
                          const DaemonConnection& daemon) {
  v1::RegisterRequest request;
  const auto send_if = [&](bool full) {
    if (!full) return absl::OkStatus();
    v1::RegisterResponse response;
    absl::Status status = daemon.Call(request, response);
    request.Clear();
    return status;
  };
  for (const auto& [id, memory] : record.segments) {
    RETURN_IF_ERROR(memory->memfd.valid() ? daemon.SendSegment(id, memory->memfd.get())
                                          : exporter.Readmit(*memory));
    Describe(id, *memory, *request.add_segments());
    RETURN_IF_ERROR(send_if(request.segments_size() >= kSegmentsPerCall));
  }
  for (const Region& allocation : record.allocations) {
    Describe(allocation, 0, *request.add_regions());
    RETURN_IF_ERROR(send_if(request.regions_size() >= kRegionsPerCall));
  }
  for (const Registration& registration : record.registrations) {
    Describe(registration, request);
    RETURN_IF_ERROR(send_if(request.regions_size() >= kRegionsPerCall));
  }
  return send_if(true);
}

absl::Status ReplayStream(const StreamSettings& stream, const SessionConnection& connection,
                          const DaemonConnection& daemon) {
  if (stream.id == stream.context) {
    v1::CreateContextRequest request;
    request.set_context(stream.id);
    ASSIGN_OR_RETURN(const int device, connection.devices().NodeId(stream.device));
    request.set_device(device);
    request.set_stops(stream.context_stops);
    v1::CreateContextResponse response;
    RETURN_IF_ERROR(daemon.Call(request, response));
  } else {
    v1::CreateStreamRequest request;
    request.set_context(stream.context);
    request.set_stream(stream.id);
    request.set_priority(stream.priority);
    v1::CreateStreamResponse response;
    RETURN_IF_ERROR(daemon.Call(request, response));
  }
  if (!stream.mode) return absl::OkStatus();
  v1::SetFailureModeRequest request;
  request.set_stream(stream.id);
  request.set_mode(stream.mode == FailureMode::kStop ? v1::STOP_ON_FAILURE
                                                     : v1::CONTINUE_ON_FAILURE);
  v1::SetFailureModeResponse response;
  return daemon.Call(request, response);
}

absl::Status ReplayChannels(uint32_t endpoint, absl::Span<const ChannelId> channels,
                            const DaemonConnection& daemon) {
  for (size_t first = 0; first < channels.size(); first += kLostChannelsPerCall) {
    v1::OpenChannelsRequest request;
    request.set_endpoint(endpoint);
    request.set_lost(true);
    for (const ChannelId id : channels.subspan(first, kLostChannelsPerCall)) {
      request.add_channels()->set_handle(static_cast<uint64_t>(id));
    }
    v1::OpenChannelsResponse response;
    RETURN_IF_ERROR(daemon.Call(request, response));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LostNames> Replay(const SessionRecord& record, const SessionConnection& connection,
                                 const DaemonConnection& daemon) {
  RETURN_IF_ERROR(ReplayEndpoints(record, connection, daemon));
  RETURN_IF_ERROR(ReplayMemory(record, connection.exporter(), daemon));
  for (const StreamSettings& stream : record.streams) {
    // A stream that is being created may have wrong arguments, which its creator is told of.
    absl::Status status = ReplayStream(stream, connection, daemon);
    if (!status.ok() && !absl::IsInvalidArgument(status)) return status;
  }

  v1::RestoreRequest request;
  for (const auto& [id, options] : record.endpoints) {
    if (const auto lost = record.channels.find(id); lost != record.channels.end()) {
      RETURN_IF_ERROR(ReplayChannels(id, lost->second, daemon));
    }
    if (!options.name.empty()) (*request.mutable_names())[id] = base::Printable(options.name);
  }
  for (const auto& [key, published] : *record.labels) {
    v1::RestoreRequest::Label& label = *request.add_labels();
    label.set_endpoint(key.first);
    label.set_name(key.second);
    label.set_value(published.value);
    label.set_id(published.id);
  }
  v1::RestoreResponse response;
  RETURN_IF_ERROR(daemon.Call(request, response));
  return LostNames(response.lost_names().begin(), response.lost_names().end());
}

void Describe(const Region& region, uint32_t endpoint, v1::Region& out) {
  out.set_id(region.id);
  out.set_endpoint(endpoint);
  out.set_address(region.range.address);
  out.set_length(region.range.length);
  out.set_segment(region.segment);
  out.set_segment_offset(region.segment_offset);
}

void Describe(const Registration::Key& key, v1::CacheId& out) {
  out.set_endpoint(key.endpoint);
  out.set_id(key.id);
}

void Describe(const Registration& registration, v1::RegisterRequest& out) {
  for (const Region& region : registration.regions) {
    v1::Region& described = *out.add_regions();
    Describe(region, registration.key.endpoint, described);
    described.set_local_only(registration.local_only);
  }
  if (registration.key.kind != Registration::Kind::kCache) return;
  v1::Cache& cache = *out.add_caches();
  Describe(registration.key, *cache.mutable_id());
  for (const Region& region : registration.regions) cache.add_tensors(region.id);
  cache.set_blocks(registration.blocks);
  cache.set_block_bytes(registration.block_bytes);
  cache.set_block_stride(registration.block_stride);
  cache.set_format(registration.format);
}

void Describe(uint64_t segment, const driver::SharedMemory& memory, v1::Segment& out) {
  out.set_id(segment);
  out.set_device(memory.device);
  out.set_size(memory.length);
  out.set_key(memory.key);
}

}  // namespace npulink::internal
