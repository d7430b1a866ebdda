#include "client/cann/datadist/links.h"

#include <cstddef>
#include <optional>
#include <random>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "client/core/api/private.h"
#include "proto/base/status_macros.h"
#include "proto/base/threads.h"

namespace npulink::datadist {
namespace {

using extension::Mailbox;

// With two endpoints to an instance, this label tells whether two links lead to the same one.
constexpr char kInstanceLabel[] = "instance";

absl::string_view PortOf(absl::string_view name) { return name.substr(name.rfind(':') + 1); }

}  // namespace

absl::StatusOr<std::unique_ptr<Links>> Links::Open(const Session& session,
                                                   const EndpointOptions& options,
                                                   LinkStyle style) {
  auto links = absl::WrapUnique(new Links);
  {
    const base::Lock lock(links->name_mutex_);
    links->name_ = options.name;
  }
  ASSIGN_OR_RETURN(links->endpoint_, Endpoint::Open(session, options));
  links->groups_ = std::make_unique<Groups>(session, *links->endpoint_);
  if (style == LinkStyle::kOnePerEnd) {
    EndpointOptions nameless = options;
    nameless.name.clear();
    ASSIGN_OR_RETURN(links->dialler_, Endpoint::Open(session, nameless));
    std::random_device random;
    RETURN_IF_ERROR(links->Publish(kInstanceLabel, absl::StrCat(random(), " ", random())));
  }
  return links;
}

void Links::Close() {
  // If the daemon does not answer, the session goes on asking.
  OnEachEndpoint(&Endpoint::Close).IgnoreError();
}

absl::Status Links::Listen(const std::string& name) {
  const base::Lock lock(name_mutex_);
  if (dialler_) {
    if (name.empty() || name == name_) return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("the hixl backend keeps listening at ", name_, " and cannot move to ", name));
  }
  if (!groups_->empty()) {
    return absl::FailedPreconditionError("this instance is still in a group; unlink it first");
  }
  std::string next = PortOf(name) == PortOf(name_) ? name_ : name;
  RETURN_IF_ERROR(endpoint_->Rename(next));
  name_ = std::move(next);
  return absl::OkStatus();
}

std::vector<absl::Status> Links::Link(absl::Span<const LinkTarget> targets,
                                      std::chrono::milliseconds timeout) {
  if (!dialler_) return endpoint_->Link(targets, timeout);
  std::vector<absl::Status> results;
  const base::Deadline deadline = base::Clock::now() + timeout;
  for (const LinkResult& result : dialler_->LinkAll(targets, timeout)) {
    const LinkTarget& target = targets[results.size()];
    results.push_back(result.link == ChannelId{} ? result.status
                                                 : Adopt(target, result, base::TimeLeft(deadline)));
  }
  return results;
}

absl::Status Links::Adopt(const LinkTarget& target, const LinkResult& result,
                          std::chrono::milliseconds timeout) {
  const LinkTarget link{result.cluster_id, target.name, result.link};
  if (!HasOtherInstance(target.cluster_id, result.link, timeout)) {
    const base::Lock lock(dialled_mutex_);
    dialled_[target.cluster_id] = link;
    return result.status;
  }
  if (result.status.ok()) dialler_->Unlink({link}, UnlinkMode::kForce, timeout);
  return absl::FailedPreconditionError(absl::StrCat(
      "cluster id ", target.cluster_id, " is taken: a live instance other than ", target.name,
      " is linked under it, as `npulink links` shows; give each its own cluster id, or unlink the "
      "first"));
}

bool Links::HasOtherInstance(uint64_t cluster_id, ChannelId link,
                             std::chrono::milliseconds timeout) {
  const auto [endpoint, target] = Toward({cluster_id});
  if (target == Target(link)) return false;
  const absl::StatusOr<std::string> linked =
      Mailbox(*endpoint).LookUp(target, kInstanceLabel, timeout);
  if (!linked.ok()) return false;
  return linked != Mailbox(*dialler_).LookUp(link, kInstanceLabel, timeout);
}

std::vector<absl::Status> Links::Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                        std::chrono::milliseconds timeout) {
  if (!dialler_) return endpoint_->Unlink(targets, mode, timeout);
  std::vector<LinkTarget> linked;
  std::vector<size_t> places;
  {
    const base::Lock lock(dialled_mutex_);
    for (size_t i = 0; i < targets.size(); ++i) {
      if (auto entry = dialled_.extract(targets[i].cluster_id)) {
        linked.push_back(std::move(entry.mapped()));
        places.push_back(i);
      }
    }
  }
  // Telling the peer spares it a faulted record. This end goes whether or not it answers.
  if (mode != UnlinkMode::kForce && !linked.empty()) dialler_->Unlink(linked, mode, timeout);
  const std::vector<absl::Status> forced = dialler_->Unlink(linked, UnlinkMode::kForce, timeout);
  std::vector<absl::Status> results(targets.size());
  for (size_t i = 0; i < places.size(); ++i) results[places[i]] = forced[i];
  return results;
}

absl::Status Links::RegisterCache(uint64_t id, const CacheLayout& layout) {
  RETURN_IF_ERROR(endpoint_->RegisterCache(id, layout));
  if (!dialler_) return absl::OkStatus();
  absl::Status status = dialler_->RegisterCache(id, layout);
  if (!status.ok()) endpoint_->UnregisterCache(id).IgnoreError();
  return status;
}

absl::Status Links::UnregisterCache(uint64_t id) {
  return OnEachEndpoint([&](Endpoint& endpoint) { return endpoint.UnregisterCache(id); });
}

absl::StatusOr<ChannelId> Links::Resolve(uint64_t cluster_id, std::chrono::milliseconds timeout) {
  ChannelId channel{};
  RETURN_IF_ERROR(Reach({cluster_id}, [&](Endpoint& endpoint, Target target) -> absl::Status {
    ASSIGN_OR_RETURN(channel, endpoint.Resolve(target, timeout));
    return absl::OkStatus();
  }));
  return channel;
}

absl::Status Links::Pull(const Route& route, const Selection& remote, const Selection& local,
                         std::chrono::milliseconds timeout) {
  return Reach(route, [&](Endpoint& endpoint, Target target) {
    return endpoint.Pull(target, remote, local, timeout);
  });
}

absl::Status Links::Push(const Route& route, const Selection& local, const Selection& remote,
                         std::chrono::milliseconds timeout) {
  return Reach(route, [&](Endpoint& endpoint, Target target) {
    return endpoint.Push(target, local, remote, timeout);
  });
}

absl::Status Links::Copy(const Selection& source, const Selection& destination,
                         std::chrono::milliseconds timeout) {
  return endpoint_->Copy(source, destination, timeout);
}

absl::Status Links::Publish(const std::string& name, const std::string& value) {
  return OnEachEndpoint([&](Endpoint& endpoint) { return Mailbox(endpoint).Publish(name, value); });
}

absl::Status Links::Retract(const std::string& name) {
  return OnEachEndpoint([&](Endpoint& endpoint) { return Mailbox(endpoint).Retract(name); });
}

absl::StatusOr<std::vector<std::string>> Links::TakeConsumed() {
  std::vector<std::string> all;
  RETURN_IF_ERROR(OnEachEndpoint([&](Endpoint& endpoint) -> absl::Status {
    ASSIGN_OR_RETURN(const auto names, Mailbox(endpoint).TakeConsumed());
    all.insert(all.end(), names.begin(), names.end());
    return absl::OkStatus();
  }));
  return all;
}

absl::StatusOr<std::string> Links::LookUp(const Route& route, const std::string& name,
                                          std::chrono::milliseconds timeout) {
  std::string value;
  RETURN_IF_ERROR(Reach(route, [&](Endpoint& endpoint, Target target) -> absl::Status {
    ASSIGN_OR_RETURN(value, Mailbox(endpoint).LookUp(target, name, timeout));
    return absl::OkStatus();
  }));
  return value;
}

absl::Status Links::Consume(const Route& route, const std::string& name, const std::string& value,
                            std::chrono::milliseconds timeout) {
  return Reach(route, [&](Endpoint& endpoint, Target target) {
    return Mailbox(endpoint).Consume(target, name, value, timeout);
  });
}

absl::Status Links::Reach(const Route& route,
                          absl::FunctionRef<absl::Status(Endpoint&, Target)> call) {
  const std::optional<absl::Status> in_group =
      groups_->Over(route.cluster_id, route.channel,
                    [&](ChannelId channel) { return call(*endpoint_, channel); });
  if (in_group && !LeadsNowhere(*in_group)) return *in_group;
  const auto [endpoint, target] = Toward(route);
  const absl::Status on_link = call(*endpoint, target);
  return in_group && LeadsNowhere(on_link) ? *in_group : on_link;
}

absl::Status Links::OnEachEndpoint(absl::FunctionRef<absl::Status(Endpoint&)> call) {
  absl::Status status = call(*endpoint_);
  if (dialler_) status.Update(call(*dialler_));
  return status;
}

std::pair<Endpoint*, Target> Links::Toward(const Route& route) {
  const bool any = route.channel == ChannelId{};
  if (dialler_) {
    const base::Lock lock(dialled_mutex_);
    const auto dialled = dialled_.find(route.cluster_id);
    if (dialled != dialled_.end() && (any || dialled->second.link == route.channel)) {
      return {dialler_.get(), dialled->second.link};
    }
  }
  return {endpoint_.get(), any ? Target(route.cluster_id) : route.channel};
}

}  // namespace npulink::datadist
