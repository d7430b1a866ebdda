// The calls with which an operator makes and ends applications' links.

#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "daemon/rpc/services.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

std::chrono::milliseconds TimeoutOr5s(uint32_t milliseconds) {
  return std::chrono::milliseconds(milliseconds == 0 ? 5000 : milliseconds);
}

absl::StatusOr<LinkTarget> TargetOf(const char* field, const std::string& text) {
  if (uint64_t id = 0; absl::SimpleAtoi(text, &id)) return LinkTarget{.cluster_id = id};
  const absl::StatusOr<config::HostPort> name = config::HostPort::Parse(text);
  if (name.ok()) return LinkTarget{.name = name->ToString()};
  return absl::InvalidArgumentError(
      absl::StrCat("`", field, "` takes a cluster id or a name, and ", name.status().message()));
}

absl::StatusOr<std::pair<Session*, Endpoint*>> FindOwnEnd(Core& core, const Caller& caller,
                                                          const v1::OperatorLinkRequest& request) {
  ASSIGN_OR_RETURN(const LinkTarget from, TargetOf("from", request.from()));
  std::vector<std::pair<Session*, Endpoint*>> found;
  for (const auto& [id, entry] : core.sessions.all()) {
    if (!MaySee(caller, entry.session->owner()) ||
        (request.session_id() != 0 && request.session_id() != id))
      continue;
    for (const auto& [number, endpoint] : entry.session->endpoints()) {
      if (from.name.empty() ? endpoint->cluster_id == from.cluster_id
                            : endpoint->name && endpoint->name->ToString() == from.name) {
        found.emplace_back(entry.session.get(), endpoint.get());
      }
    }
  }
  if (found.size() == 1) return found.front();
  const std::string shown = from.name.empty() ? absl::StrCat(from.cluster_id) : from.name;
  if (found.empty()) {
    return absl::NotFoundError(absl::StrCat("this node has no endpoint ", shown,
                                            "; `npulink status` lists those that it has"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(shown, " is an endpoint of session ", found[0].first->owner().session,
                   " and of session ", found[1].first->owner().session, "; give the session too"));
}

void Link(Core& core, const Caller& caller, const v1::OperatorLinkRequest& request,
          v1::OperatorLinkResponse& response, Reply reply) {
  const absl::StatusOr<LinkTarget> to = TargetOf("to", request.to());
  if (!to.ok()) return reply(to.status());
  const auto own = FindOwnEnd(core, caller, request);
  if (!own.ok()) return reply(own.status());
  if (!CountRequest(*own->first, reply)) return;
  Endpoint& endpoint = *own->second;
  Log(Level::kInfo, "user ", caller.uid, " links cluster ", endpoint.cluster_id, " of session ",
      endpoint.owner.session, " to ", to->ToString());
  core.Link(endpoint, {*to}, TimeoutOr5s(request.timeout_ms()),
            [&core, &endpoint, life = std::weak_ptr(endpoint.life), &response,
             reply = std::move(reply)](const Batch& batch) mutable {
              const Channel* const link =
                  life.expired() ? nullptr : endpoint.LinkTo(batch.cluster_ids[0]);
              if (link != nullptr) DescribeLink(core, *link, *response.mutable_link());
              reply(batch.results[0]);
            });
}

absl::StatusOr<Channel*> FindLink(Core& core, const Caller& caller, uint64_t id) {
  Channel* const link = core.channels.Find(id);
  if (link != nullptr && link->kind == Channel::Kind::kLink &&
      MaySee(caller, link->endpoint->owner))
    return link;
  return absl::NotFoundError(
      absl::StrCat("there is no link ", id, "; `npulink links` lists those that there are"));
}

void Unlink(Core& core, const Caller& caller, const v1::OperatorUnlinkRequest& request,
            Reply reply) {
  const absl::StatusOr<Channel*> link = FindLink(core, caller, request.id());
  if (!link.ok()) return reply(link.status());
  Log(Level::kInfo, "user ", caller.uid, " unlinks link ", request.id());
  core.unlinker.Unlink(
      *(*link)->endpoint, {{.cluster_id = (*link)->cluster_id}}, /*force=*/false,
      TimeoutOr5s(request.timeout_ms()),
      [reply = std::move(reply)](const Batch& batch) mutable { reply(batch.results[0]); });
}

void ForceUnlink(Core& core, const Caller& caller, uint64_t id, Reply reply) {
  const absl::StatusOr<Channel*> link = FindLink(core, caller, id);
  if (!link.ok()) return reply(link.status());
  Log(Level::kInfo, "user ", caller.uid, " forces link ", id, " closed");
  core.channels.Close(**link, absl::AbortedError("an operator unlinked the other end"),
                      ReplyWhenFenced(core, std::move(reply)));
}

}  // namespace

void AddLinkMethods(Core& core, Methods& methods) {
  methods.Add<v1::OperatorLinkRequest, v1::OperatorLinkResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        Link(core, caller, request, response, std::move(reply));
      });
  methods.Add<v1::OperatorUnlinkRequest, v1::OperatorUnlinkResponse>(
      [&core](const Caller& caller, const auto& request, auto&, Reply reply) {
        Unlink(core, caller, request, std::move(reply));
      });
  methods.Add<v1::ForceUnlinkRequest, v1::ForceUnlinkResponse>(
      [&core](const Caller& caller, const auto& request, auto&, Reply reply) {
        ForceUnlink(core, caller, request.id(), std::move(reply));
      });
}

}  // namespace npulink::daemon
