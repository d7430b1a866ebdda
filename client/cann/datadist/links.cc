#include "client/cann/datadist/links.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "client/core/noticeboard.h"
#include "proto/ipc/status_macros.h"

namespace npulink::datadist {
namespace {

using internal::Noticeboard;

absl::string_view PortOf(absl::string_view name) { return name.substr(name.rfind(':') + 1); }

}  // namespace

absl::StatusOr<std::unique_ptr<Links>> Links::Open(const Session& session,
                                                   const EndpointOptions& options,
                                                   LinkStyle style) {
  auto links = absl::WrapUnique(new Links);
  links->name_ = options.name;
  ASSIGN_OR_RETURN(links->endpoint_, Endpoint::Open(session, options));
  links->groups_ = std::make_unique<Groups>(session, *links->endpoint_);
  if (style == LinkStyle::kOnePerEnd) {
    const EndpointOptions nameless{.device = options.device, .cluster_id = options.cluster_id};
    ASSIGN_OR_RETURN(links->dialler_, Endpoint::Open(session, nameless));
  }
  return links;
}

absl::Status Links::Listen(const std::string& name) {
  const std::lock_guard lock(name_mutex_);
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
  std::vector<absl::Status> results = dialler_->Link(targets, timeout);
  const std::lock_guard lock(dialled_mutex_);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (results[i].ok()) dialled_[targets[i].cluster_id] = targets[i].name;
  }
  return results;
}

std::vector<absl::Status> Links::Unlink(absl::Span<const LinkTarget> targets, UnlinkMode mode,
                                        std::chrono::milliseconds timeout) {
  if (!dialler_) return endpoint_->Unlink(targets, mode, timeout);
  std::vector<LinkTarget> linked;
  {
    const std::lock_guard lock(dialled_mutex_);
    for (const LinkTarget& target : targets) {
      if (auto entry = dialled_.extract(target.cluster_id)) {
        linked.push_back({entry.key(), std::move(entry.mapped())});
      }
    }
  }
  // Telling the peer spares it a faulted record. This end goes whether or not it answers.
  if (mode != UnlinkMode::kForce && !linked.empty()) dialler_->Unlink(linked, mode, timeout);
  return dialler_->Unlink(targets, UnlinkMode::kForce, timeout);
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

absl::Status Links::Pull(uint64_t cluster_id, const Selection& remote, const Selection& local,
                         std::chrono::milliseconds timeout) {
  return Reach(cluster_id, [&](Endpoint& endpoint, Target target) {
    return endpoint.Pull(target, remote, local, timeout);
  });
}

absl::Status Links::Push(uint64_t cluster_id, const Selection& local, const Selection& remote,
                         std::chrono::milliseconds timeout) {
  return Reach(cluster_id, [&](Endpoint& endpoint, Target target) {
    return endpoint.Push(target, local, remote, timeout);
  });
}

absl::Status Links::Copy(const Selection& source, const Selection& destination,
                         std::chrono::milliseconds timeout) {
  return endpoint_->Copy(source, destination, timeout);
}

absl::Status Links::Publish(const std::string& name, const std::string& value) {
  return OnEachEndpoint(
      [&](Endpoint& endpoint) { return Noticeboard(endpoint).Publish(name, value); });
}

absl::Status Links::Retract(const std::string& name) {
  return OnEachEndpoint([&](Endpoint& endpoint) { return Noticeboard(endpoint).Retract(name); });
}

absl::StatusOr<std::vector<std::string>> Links::TakeNotes() {
  std::vector<std::string> all;
  RETURN_IF_ERROR(OnEachEndpoint([&](Endpoint& endpoint) -> absl::Status {
    ASSIGN_OR_RETURN(const auto notes, Noticeboard(endpoint).TakeNotes());
    all.insert(all.end(), notes.begin(), notes.end());
    return absl::OkStatus();
  }));
  return all;
}

absl::StatusOr<std::string> Links::LookUp(uint64_t cluster_id, const std::string& name,
                                          std::chrono::milliseconds timeout) {
  std::string value;
  RETURN_IF_ERROR(Reach(cluster_id, [&](Endpoint& endpoint, Target target) -> absl::Status {
    ASSIGN_OR_RETURN(value, Noticeboard(endpoint).LookUp(target, name, timeout));
    return absl::OkStatus();
  }));
  return value;
}

absl::Status Links::Consume(uint64_t cluster_id, const std::string& name, const std::string& value,
                            std::chrono::milliseconds timeout) {
  return Reach(cluster_id, [&](Endpoint& endpoint, Target target) {
    return Noticeboard(endpoint).Consume(target, name, value, timeout);
  });
}

absl::Status Links::Reach(uint64_t cluster_id,
                          absl::FunctionRef<absl::Status(Endpoint&, Target)> call) {
  const std::optional<absl::Status> in_group =
      groups_->Over(cluster_id, [&](ChannelId channel) { return call(*endpoint_, channel); });
  if (in_group && !LeadsNowhere(*in_group)) return *in_group;
  const absl::Status on_link = call(Toward(cluster_id), cluster_id);
  return in_group && LeadsNowhere(on_link) ? *in_group : on_link;
}

absl::Status Links::OnEachEndpoint(absl::FunctionRef<absl::Status(Endpoint&)> call) {
  absl::Status status = call(*endpoint_);
  if (dialler_) status.Update(call(*dialler_));
  return status;
}

Endpoint& Links::Toward(uint64_t cluster_id) {
  if (!dialler_) return *endpoint_;
  const std::lock_guard lock(dialled_mutex_);
  return dialled_.contains(cluster_id) ? *dialler_ : *endpoint_;
}

}  // namespace npulink::datadist
