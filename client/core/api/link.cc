// The C API's calls that make and end links and channels.

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "client/core/api/boundary.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/host_names.h"
#include "proto/base/text.h"
#include "proto/outcome.h"

namespace npulink::internal {
namespace {

// The daemon's own verdicts, which name the causes, may come this long after a link's time-out.
constexpr milliseconds kLinkVerdictGrace{100};

// Makes one call for all targets. After a success, the response has an outcome for each.
template <typename Request, typename Response>
absl::Status CallForTargets(const npulink_endpoint& endpoint, Request& request, Response& response,
                            const npulink_link_target* targets, size_t count, int64_t timeout_ms) {
  ASSIGN_OR_RETURN(const milliseconds timeout, CheckTimeout(milliseconds(timeout_ms)));
  request.set_endpoint(endpoint.id);
  request.set_timeout_ms(static_cast<uint32_t>(timeout.count()));
  // The daemon refuses a name that could not be looked up, but does not know why.
  std::map<int, absl::Status> unresolved;
  RETURN_IF_ERROR(ReadEach(targets, count, [&](const npulink_link_target& target) {
    v1::LinkTarget& entry = *request.add_targets();
    entry.set_cluster_id(target.cluster_id);
    const absl::StatusOr<std::string> name = base::ResolveHostPort(View(target.name));
    if (!name.ok()) unresolved[request.targets_size() - 1] = name.status();
    entry.set_name(base::Printable(name.ok() ? *name : View(target.name)));
    entry.set_handle(target.link);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(endpoint.impl->connection().Call(request, response, timeout + kLinkVerdictGrace));
  if (response.outcomes_size() != request.targets_size()) {
    return absl::InternalError(absl::StrCat("npulinkd gave ", response.outcomes_size(),
                                            " results for ", count, " targets"));
  }
  for (const auto& [index, failure] : unresolved) {
    if (response.outcomes(index).code() != 0)
      *response.mutable_outcomes(index) = ToOutcome(failure);
  }
  return absl::OkStatus();
}

absl::StatusOr<ChannelOptions> ChannelOptionsOf(const npulink_channel_options& given) {
  RETURN_IF_ERROR(CheckFlags(given.flags, NPULINK_CHANNEL_DIALS | NPULINK_CHANNEL_HOLDS_CLUSTER_ID |
                                              NPULINK_CHANNEL_ONLY_REGIONS));
  ChannelOptions options{.key = std::string(View(given.key)),
                         .remote_ip = std::string(View(given.remote_ip)),
                         .dials = (given.flags & NPULINK_CHANNEL_DIALS) != 0,
                         .signals = given.signals,
                         .holds_cluster_id = (given.flags & NPULINK_CHANNEL_HOLDS_CLUSTER_ID) != 0};
  if ((given.flags & NPULINK_CHANNEL_ONLY_REGIONS) == 0) return options;
  ASSIGN_OR_RETURN(const auto regions, ArrayAt(given.regions, given.region_count));
  options.regions.emplace();
  for (const uint64_t region : regions) options.regions->push_back(RegionId{region});
  return options;
}

}  // namespace

extern "C" {

npulink_error* npulink_endpoint_link(npulink_endpoint* endpoint, const npulink_link_target* targets,
                                     size_t count, int64_t timeout_ms,
                                     npulink_link_result* results) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(ArrayAt(results, count).status());
    RETURN_IF_ERROR(endpoint->impl->resources().TakeLostName(endpoint->id));
    v1::LinkRequest request;
    v1::LinkResponse response;
    RETURN_IF_ERROR(CallForTargets(*endpoint, request, response, targets, count, timeout_ms));
    for (int i = 0; i < response.outcomes_size(); ++i) {
      results[i] = {detail::ToError(FromOutcome(response.outcomes(i))).release()};
      if (i >= std::min(response.cluster_ids_size(), response.handles_size())) continue;
      results[i].cluster_id = response.cluster_ids(i);
      results[i].link = response.handles(i);
    }
    return absl::OkStatus();
  });
}

npulink_error* npulink_endpoint_unlink(npulink_endpoint* endpoint,
                                       const npulink_link_target* targets, size_t count, bool force,
                                       int64_t timeout_ms, npulink_error** results) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(ArrayAt(results, count).status());
    v1::UnlinkRequest request;
    request.set_force(force);
    v1::UnlinkResponse response;
    RETURN_IF_ERROR(CallForTargets(*endpoint, request, response, targets, count, timeout_ms));
    for (const v1::Outcome& outcome : response.outcomes()) {
      *results++ = detail::ToError(FromOutcome(outcome)).release();
    }
    return absl::OkStatus();
  });
}

npulink_error* npulink_endpoint_open_channels(npulink_endpoint* endpoint,
                                              const npulink_channel_options* options, size_t count,
                                              int64_t timeout_ms, uint64_t* channels) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    RETURN_IF_ERROR(ArrayAt(channels, count).status());
    ASSIGN_OR_RETURN(const milliseconds timeout, CheckTimeout(milliseconds(timeout_ms)));
    std::vector<ChannelOptions> wanted;
    RETURN_IF_ERROR(ReadEach(options, count, [&](const npulink_channel_options& given) {
      return Give(ChannelOptionsOf(given), &wanted.emplace_back());
    }));
    ASSIGN_OR_RETURN(const auto ids,
                     endpoint->impl->channels().Open(endpoint->id, wanted, timeout));
    for (const ChannelId id : ids) *channels++ = static_cast<uint64_t>(id);
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace npulink::internal
