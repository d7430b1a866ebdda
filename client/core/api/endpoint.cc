#include "npulink/endpoint.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/core/api/hand_over.h"
#include "client/core/api/operation_state.h"
#include "client/core/base/fork_guard.h"
#include "client/core/session/session_impl.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"
#include "proto/outcome.h"

namespace npulink {
namespace {

using internal::CheckNotForked;
using internal::CheckTimeout;
using internal::Registration;
using std::chrono::milliseconds;

// How long after a link's time-out the daemon's own verdicts, which name the causes, may take.
constexpr milliseconds kLinkVerdictGrace{100};

absl::StatusOr<internal::Region> RegionAt(const void* start, uint64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (start == nullptr) return absl::InvalidArgumentError("cannot register a null address");
  if (bytes == 0 || bytes > ~address) {
    return absl::InvalidArgumentError(absl::StrCat("cannot register ", bytes, " bytes at 0x",
                                                   absl::Hex(address), "; check the size"));
  }
  return internal::Region{.range = {address, bytes}};
}

// Makes one call for all targets, unless `refusal` is an error, and gives each its outcome or else
// the call's failure.
template <typename Request, typename Response>
std::vector<absl::Status> CallForTargets(const absl::Status& refusal,
                                         const internal::SessionConnection& connection,
                                         Request& request, Response& response,
                                         absl::Span<const LinkTarget> targets,
                                         milliseconds timeout) {
  const absl::Status status = [&] {
    RETURN_IF_ERROR(refusal);
    ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
    request.set_timeout_ms(static_cast<uint32_t>(timeout.count()));
    for (const LinkTarget& target : targets) {
      v1::LinkTarget& entry = *request.add_targets();
      entry.set_cluster_id(target.cluster_id);
      entry.set_name(base::Printable(target.name));
      entry.set_handle(static_cast<uint64_t>(target.link));
    }
    RETURN_IF_ERROR(connection.Call(request, response, timeout + kLinkVerdictGrace));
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

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Session& session,
                                                         const EndpointOptions& options) {
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(const uint32_t id, session.impl_->resources().OpenEndpoint(options));
  return absl::WrapUnique(new Endpoint(session.impl_, id, options.last_piece_wins));
}

Endpoint::Endpoint(std::shared_ptr<internal::SessionImpl> impl, uint32_t id, bool last_piece_wins)
    : impl_(std::move(impl)), id_(id), task_flags_(last_piece_wins ? ipc::Task::kLastWins : 0) {}

Endpoint::~Endpoint() {
  // If the daemon does not answer, the session goes on asking.
  if (!closed_) Close().IgnoreError();
}

absl::Status Endpoint::Close() {
  RETURN_IF_ERROR(CheckNotForked());
  closed_ = true;
  return impl_->resources().CloseEndpoint(id_);
}

absl::Status Endpoint::CheckOpen() const {
  RETURN_IF_ERROR(CheckNotForked());
  return closed_ ? internal::EndpointClosed() : absl::OkStatus();
}

absl::Status Endpoint::Run(internal::TaskSpec transfer, milliseconds timeout, std::string* reply) {
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  transfer.flags |= task_flags_;
  return internal::RunTask(impl_->tasks(), transfer, internal::Clock::now() + timeout, reply);
}

absl::StatusOr<Operation> Endpoint::Start(internal::TaskSpec transfer,
                                          const StartOptions& options) {
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(const milliseconds timeout, CheckTimeout(options.timeout));
  transfer.flags |= task_flags_ | (options.checksum ? ipc::Task::kChecksum : 0);
  auto state = std::make_shared<internal::OperationState>(impl_);
  const internal::Deadline deadline = internal::Clock::now() + timeout;
  const base::Lock lock(impl_->tasks());
  RETURN_IF_ERROR(state->Begin(transfer, deadline, deadline));
  return Operation(std::move(state));
}

absl::Status Endpoint::Rename(const std::string& name) {
  RETURN_IF_ERROR(CheckOpen());
  return impl_->resources().RenameEndpoint(id_, name);
}

absl::Status Endpoint::RegisterCache(uint64_t id, const CacheLayout& layout) {
  RETURN_IF_ERROR(CheckOpen());
  const uint64_t stride = layout.block_stride != 0 ? layout.block_stride : layout.block_bytes;
  if (stride < layout.block_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the blocks of cache ", id,
                                                   " overlap: they have ", layout.block_bytes,
                                                   " bytes, and begin ", stride, " apart"));
  }
  uint64_t tensor_bytes = 0;
  if (layout.blocks == 0 || layout.block_bytes == 0 || layout.tensors.empty() ||
      __builtin_mul_overflow(layout.blocks - 1, stride, &tensor_bytes) ||
      __builtin_add_overflow(tensor_bytes, layout.block_bytes, &tensor_bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cache ", id, " cannot have ", layout.tensors.size(), " tensors of ",
                     layout.blocks, " blocks of ", layout.block_bytes, " bytes"));
  }
  Registration cache{.key = {id_, Registration::Kind::kCache, id},
                     .blocks = layout.blocks,
                     .block_bytes = layout.block_bytes,
                     .block_stride = stride,
                     .local_only = !layout.remote_accessible};
  if (layout.contents) {
    ASSIGN_OR_RETURN(cache.format,
                     internal::FormatOf(*layout.contents, {layout.tensors.size(), layout.blocks,
                                                           layout.block_bytes}));
  }
  for (const void* tensor : layout.tensors) {
    ASSIGN_OR_RETURN(cache.regions.emplace_back(), RegionAt(tensor, tensor_bytes));
  }
  return impl_->resources().Register(std::move(cache)).status();
}

absl::StatusOr<RegionId> Endpoint::RegisterRegion(void* address, size_t bytes) {
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(const internal::Region region, RegionAt(address, bytes));
  ASSIGN_OR_RETURN(const uint64_t id,
                   impl_->resources().Register(
                       {.key = {id_, Registration::Kind::kRegion}, .regions = {region}}));
  return RegionId{id};
}

absl::Status Endpoint::UnregisterCache(uint64_t id) {
  RETURN_IF_ERROR(CheckNotForked());
  return impl_->resources().Unregister({id_, Registration::Kind::kCache, id});
}

absl::Status Endpoint::UnregisterRegion(RegionId id) {
  RETURN_IF_ERROR(CheckNotForked());
  return impl_->resources().Unregister(
      {id_, Registration::Kind::kRegion, static_cast<uint64_t>(id)});
}

std::vector<LinkResult> Endpoint::LinkAll(absl::Span<const LinkTarget> targets,
                                          milliseconds timeout) {
  absl::Status refusal = CheckOpen();
  if (refusal.ok()) refusal = impl_->resources().TakeLostName(id_);
  v1::LinkRequest request;
  request.set_endpoint(id_);
  v1::LinkResponse response;
  std::vector<LinkResult> results;
  results.reserve(targets.size());
  for (absl::Status& status :
       CallForTargets(refusal, impl_->connection(), request, response, targets, timeout)) {
    const auto index = static_cast<int>(results.size());
    LinkResult& result = results.emplace_back(LinkResult{std::move(status)});
    if (index >= std::min(response.cluster_ids_size(), response.handles_size())) continue;
    result.cluster_id = response.cluster_ids(index);
    result.link = ChannelId{response.handles(index)};
  }
  return results;
}

std::vector<absl::Status> Endpoint::Link(absl::Span<const LinkTarget> targets,
                                         milliseconds timeout) {
  std::vector<absl::Status> statuses;
  statuses.reserve(targets.size());
  for (LinkResult& result : LinkAll(targets, timeout)) statuses.push_back(std::move(result.status));
  return statuses;
}

absl::StatusOr<uint64_t> Endpoint::LinkTo(const std::string& name, milliseconds timeout) {
  const LinkResult result = LinkAll({{.name = name}}, timeout)[0];
  if (result.status.ok() || absl::IsAlreadyExists(result.status)) return result.cluster_id;
  return result.status;
}

absl::StatusOr<ChannelId> Endpoint::Resolve(Target target, milliseconds timeout) {
  ChannelId channel{};
  std::string reply;
  RETURN_IF_ERROR(Run({.kind = ipc::TaskKind::kResolve,
                       .endpoint = id_,
                       .target = target,
                       .second = internal::RoomForReply{sizeof(channel)}},
                      timeout, &reply));
  std::memcpy(&channel, reply.data(), std::min(reply.size(), sizeof(channel)));
  return channel;
}

std::vector<absl::Status> Endpoint::Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                           milliseconds timeout) {
  v1::UnlinkRequest request;
  request.set_endpoint(id_);
  request.set_force(mode == UnlinkMode::kForce);
  v1::UnlinkResponse response;
  return CallForTargets(CheckOpen(), impl_->connection(), request, response, targets, timeout);
}

absl::StatusOr<std::vector<ChannelId>> Endpoint::OpenChannels(
    absl::Span<const ChannelOptions> channels, milliseconds timeout) {
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(timeout, CheckTimeout(timeout));
  return impl_->channels().Open(id_, channels, timeout);
}

absl::Status Endpoint::CheckRemote(ChannelId channel, Range range, milliseconds timeout) {
  return Run({.kind = ipc::TaskKind::kCheck,
              .endpoint = id_,
              .target = channel,
              .first = Selection(absl::MakeConstSpan(&range, 1))},
             timeout);
}

absl::Status Endpoint::Pull(Target target, const Selection& remote_source,
                            const Selection& local_destination, milliseconds timeout) {
  return Run({ipc::TaskKind::kPull, id_, target, remote_source, local_destination}, timeout);
}

absl::Status Endpoint::Push(Target target, const Selection& local_source,
                            const Selection& remote_destination, milliseconds timeout) {
  return Run({ipc::TaskKind::kPush, id_, target, local_source, remote_destination}, timeout);
}

absl::Status Endpoint::Copy(const Selection& source, const Selection& destination,
                            milliseconds timeout) {
  return Run({ipc::TaskKind::kCopy, id_, {}, source, destination}, timeout);
}

absl::StatusOr<Operation> Endpoint::StartPull(Target target, const Selection& remote_source,
                                              const Selection& local_destination,
                                              const StartOptions& options) {
  return Start({ipc::TaskKind::kPull, id_, target, remote_source, local_destination}, options);
}

absl::StatusOr<Operation> Endpoint::StartPush(Target target, const Selection& local_source,
                                              const Selection& remote_destination,
                                              const StartOptions& options) {
  return Start({ipc::TaskKind::kPush, id_, target, local_source, remote_destination}, options);
}

absl::StatusOr<Offer> Endpoint::StartOffer(const OfferOptions& options) {
  RETURN_IF_ERROR(CheckOpen());
  RETURN_IF_ERROR(impl_->resources().TakeLostName(id_));
  ASSIGN_OR_RETURN(auto state, internal::StartOffer(impl_, id_, options));
  return Offer(std::move(state));
}

absl::StatusOr<Operation> Endpoint::StartClaim(const ClaimOptions& options) {
  RETURN_IF_ERROR(CheckOpen());
  ASSIGN_OR_RETURN(auto state, internal::StartClaim(impl_, id_, options));
  return Operation(std::move(state));
}

}  // namespace npulink
