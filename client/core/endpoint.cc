#include "npulink/endpoint.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/core/attachment.h"
#include "client/core/fork_guard.h"
#include "npulink/v1/session.pb.h"
#include "proto/ipc/status_macros.h"
#include "proto/outcome.h"

namespace npulink {
namespace {

using internal::CheckNotForked;
using internal::CheckTimeout;
using internal::Registration;
using std::chrono::milliseconds;

// How long after a link's time-out the daemon's own verdicts, which name the causes, may take.
constexpr milliseconds kVerdictGrace{100};

absl::StatusOr<internal::Region> RegionAt(const void* start, uint64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (start == nullptr) return absl::InvalidArgumentError("cannot register a null address");
  if (bytes == 0 || bytes > ~address) {
    return absl::InvalidArgumentError(absl::StrCat("cannot register ", bytes, " bytes at 0x",
                                                   absl::Hex(address), "; check the size"));
  }
  return internal::Region{.range = {address, bytes}};
}

// Makes one call for all targets, and gives each its outcome or else the call's failure.
template <typename Response, typename Request>
std::vector<absl::Status> CallForTargets(const internal::Connection& connection, Request& request,
                                         absl::Span<const LinkTarget> targets,
                                         milliseconds timeout) {
  Response response;
  const absl::Status status = [&] {
    RETURN_IF_ERROR(CheckNotForked());
    ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
    request.set_timeout_ms(static_cast<uint32_t>(timeout.count()));
    for (const LinkTarget& target : targets) {
      v1::LinkTarget& entry = *request.add_targets();
      entry.set_cluster_id(target.cluster_id);
      entry.set_name(internal::WireText(target.name));
    }
    RETURN_IF_ERROR(connection.Call(request, response, timeout + kVerdictGrace));
    if (response.outcomes_size() == request.targets_size()) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("npulinkd gave ", response.outcomes_size(),
                                            " results for ", targets.size(), " targets"));
  }();

  std::vector<absl::Status> results(targets.size(), status);
  if (status.ok()) {
    std::transform(response.outcomes().begin(), response.outcomes().end(), results.begin(),
                   FromOutcome);
  }
  return results;
}

absl::Status Run(internal::Attachment& attachment, const internal::Transfer& transfer,
                 milliseconds timeout) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  return attachment.tasks().Run(transfer, internal::Clock::now() + timeout);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Session& session,
                                                         const EndpointOptions& options) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(const uint32_t id, session.attachment_->objects().OpenEndpoint(options));
  return absl::WrapUnique(new Endpoint(session.attachment_, id));
}

Endpoint::Endpoint(std::shared_ptr<internal::Attachment> attachment, uint32_t id)
    : attachment_(std::move(attachment)), id_(id) {}

Endpoint::~Endpoint() {
  // If the daemon does not answer, the session goes on asking.
  if (internal::InForkedChild() || !attachment_->objects().CloseEndpoint(id_).ok()) return;
  attachment_->channels().Forget(id_);
}

absl::Status Endpoint::Rename(const std::string& name) {
  RETURN_IF_ERROR(CheckNotForked());
  return attachment_->objects().RenameEndpoint(id_, name);
}

absl::Status Endpoint::RegisterCache(uint64_t id, const CacheLayout& layout) {
  RETURN_IF_ERROR(CheckNotForked());
  uint64_t tensor_bytes = 0;
  if (__builtin_mul_overflow(layout.blocks, layout.block_bytes, &tensor_bytes) ||
      tensor_bytes == 0 || layout.tensors.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cache ", id, " cannot have ", layout.tensors.size(), " tensors of ",
                     layout.blocks, " blocks of ", layout.block_bytes, " bytes"));
  }
  Registration cache{.key = {id_, Registration::Kind::kCache, id},
                     .blocks = layout.blocks,
                     .block_bytes = layout.block_bytes};
  for (const void* tensor : layout.tensors) {
    ASSIGN_OR_RETURN(cache.regions.emplace_back(), RegionAt(tensor, tensor_bytes));
  }
  return attachment_->objects().Register(std::move(cache)).status();
}

absl::StatusOr<RegionId> Endpoint::RegisterRegion(void* address, size_t bytes) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(const internal::Region region, RegionAt(address, bytes));
  ASSIGN_OR_RETURN(const uint64_t id,
                   attachment_->objects().Register(
                       {.key = {id_, Registration::Kind::kRegion}, .regions = {region}}));
  return RegionId{id};
}

absl::Status Endpoint::UnregisterCache(uint64_t id) {
  RETURN_IF_ERROR(CheckNotForked());
  return attachment_->objects().Unregister({id_, Registration::Kind::kCache, id});
}

absl::Status Endpoint::UnregisterRegion(RegionId id) {
  RETURN_IF_ERROR(CheckNotForked());
  return attachment_->objects().Unregister(
      {id_, Registration::Kind::kRegion, static_cast<uint64_t>(id)});
}

std::vector<absl::Status> Endpoint::Link(absl::Span<const LinkTarget> targets,
                                         milliseconds timeout) {
  v1::LinkRequest request;
  request.set_endpoint(id_);
  return CallForTargets<v1::LinkResponse>(attachment_->connection(), request, targets, timeout);
}

std::vector<absl::Status> Endpoint::Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                           milliseconds timeout) {
  v1::UnlinkRequest request;
  request.set_endpoint(id_);
  request.set_force(mode == UnlinkMode::kForce);
  return CallForTargets<v1::UnlinkResponse>(attachment_->connection(), request, targets, timeout);
}

absl::StatusOr<std::vector<ChannelId>> Endpoint::OpenChannels(
    absl::Span<const ChannelOptions> channels, milliseconds timeout) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  return attachment_->channels().Open(id_, channels, timeout);
}

absl::Status Endpoint::CheckRemote(ChannelId channel, Range range, milliseconds timeout) {
  return Run(*attachment_,
             {.kind = ipc::TaskKind::kCheck,
              .endpoint = id_,
              .target = static_cast<uint64_t>(channel),
              .source = absl::MakeConstSpan(&range, 1),
              .flags = ipc::Task::kKeyed},
             timeout);
}

absl::Status Endpoint::Pull(uint64_t cluster_id, const Selection& remote_source,
                            const Selection& local_destination, milliseconds timeout) {
  return Run(*attachment_,
             {ipc::TaskKind::kPull, id_, cluster_id, remote_source, local_destination}, timeout);
}

absl::Status Endpoint::Push(uint64_t cluster_id, const Selection& local_source,
                            const Selection& remote_destination, milliseconds timeout) {
  return Run(*attachment_,
             {ipc::TaskKind::kPush, id_, cluster_id, local_source, remote_destination}, timeout);
}

absl::Status Endpoint::Copy(const Selection& source, const Selection& destination,
                            milliseconds timeout) {
  return Run(*attachment_, {ipc::TaskKind::kCopy, id_, 0, source, destination}, timeout);
}

}  // namespace npulink
