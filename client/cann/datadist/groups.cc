#include "client/cann/datadist/groups.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::datadist {
namespace {

constexpr size_t kMaxGroups = 512;

}  // namespace

bool LeadsNowhere(const absl::Status& status) {
  return absl::IsFailedPrecondition(status) || absl::IsAborted(status);
}

Groups::Groups(Session session, Endpoint& endpoint)
    : session_(std::move(session)), endpoint_(endpoint) {}

absl::StatusOr<uint64_t> Groups::Join(absl::Span<const Member> others,
                                      std::chrono::milliseconds timeout) {
  if (const base::Lock lock(mutex_); groups_.size() >= kMaxGroups) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are ", kMaxGroups, " groups already; unlink those that are over"));
  }
  std::vector<ChannelOptions> channels;
  for (const Member& member : others) channels.emplace_back(member.channel).holds_cluster_id = true;
  const auto group = std::make_shared<Group>();
  ASSIGN_OR_RETURN(group->channels, endpoint_.OpenChannels(channels, timeout));

  const base::Lock lock(mutex_);
  for (size_t i = 0; i < others.size(); ++i) {
    routes_.emplace(others[i].cluster_id, Route{group, group->channels[i]});
  }
  groups_[next_id_] = group;
  return next_id_++;
}

absl::StatusOr<ChannelStatus> Groups::StatusOf(uint64_t id) const {
  ASSIGN_OR_RETURN(const auto group, Find(id));
  const std::shared_lock in_use(group->in_use);
  if (group->left) return Find(id).status();
  ASSIGN_OR_RETURN(const auto statuses, session_.AwaitChannels(group->channels, {}));
  return *std::max_element(statuses.begin(), statuses.end());
}

absl::Status Groups::Leave(uint64_t id) {
  ASSIGN_OR_RETURN(const auto group, Find(id));
  {
    const base::Lock lock(mutex_);
    groups_.erase(id);
    std::erase_if(routes_, [&](const auto& route) { return route.second.group == group; });
  }
  const base::Lock in_use(group->in_use);
  group->left = true;
  return session_.CloseChannels(group->channels);
}

bool Groups::empty() const {
  const base::Lock lock(mutex_);
  return groups_.empty();
}

std::optional<absl::Status> Groups::Over(uint64_t cluster_id, ChannelId only,
                                         absl::FunctionRef<absl::Status(ChannelId)> call) const {
  std::vector<Route> routes;
  {
    const base::Lock lock(mutex_);
    for (auto [next, end] = routes_.equal_range(cluster_id); next != end; ++next) {
      if (only == ChannelId{} || only == next->second.channel) routes.push_back(next->second);
    }
  }
  std::optional<absl::Status> newest;
  for (; !routes.empty(); routes.pop_back()) {
    const Route& route = routes.back();
    const std::shared_lock in_use(route.group->in_use);
    if (route.group->left) continue;
    absl::Status status = call(route.channel);
    if (!LeadsNowhere(status)) return status;
    if (!newest) newest = Explain(route.channel, std::move(status));
  }
  return newest;
}

absl::StatusOr<std::shared_ptr<Groups::Group>> Groups::Find(uint64_t id) const {
  const base::Lock lock(mutex_);
  if (const auto found = groups_.find(id); found != groups_.end()) return found->second;
  return absl::FailedPreconditionError(absl::StrCat("no group has the id ", id));
}

// A member that never came was never linked, which is not the same as one that has gone.
absl::Status Groups::Explain(ChannelId channel, absl::Status status) const {
  if (!absl::IsAborted(status)) return status;
  const auto statuses = session_.AwaitChannels({channel}, {});
  if (!statuses.ok() || statuses->front() != ChannelStatus::kTimedOut) return status;
  return absl::FailedPreconditionError(status.message());
}

}  // namespace npulink::datadist
