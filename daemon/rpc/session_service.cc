#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/rpc/services.h"
#include "proto/base/features.h"
#include "proto/base/status_macros.h"
#include "proto/outcome.h"

namespace npulink::daemon {
namespace {

constexpr int kMaxTargets = 65536;

template <typename Response, typename Request>
void AddImmediate(Core& core, Methods& methods, absl::Status (Session::*method)(const Request&)) {
  AddForSession<Request, Response>(
      core, methods, [method](Session& session, const Request& request, Response&, Reply reply) {
        reply((session.*method)(request));
      });
}

// `function` takes the endpoint, the targets, the request and what to tell the results.
template <typename Request, typename Response, typename Function>
void AddBatch(Core& core, Methods& methods, Function function) {
  AddForSession<Request, Response>(
      core, methods,
      [function](Session& session, const Request& request, Response& response, Reply reply) {
        const absl::StatusOr<Endpoint*> endpoint = session.FindEndpoint(request.endpoint());
        if (!endpoint.ok()) return reply(endpoint.status());
        if (request.targets_size() > kMaxTargets) {
          return reply(absl::InvalidArgumentError(
              absl::StrCat("one call may name ", kMaxTargets, " clusters; split it")));
        }
        // A forced unlink waits for no peer, and is the way out for a tenant at its quota.
        bool waits = true;
        if constexpr (std::is_same_v<Request, v1::UnlinkRequest>) waits = !request.force();
        if (waits && !CountRequest(session, reply)) return;
        std::vector<LinkTarget> targets;
        for (const v1::LinkTarget& target : request.targets()) {
          targets.push_back({target.cluster_id(), target.name(), target.handle()});
        }
        function(**endpoint, targets, request,
                 [&response, reply = std::move(reply)](const Batch& batch) mutable {
                   for (const absl::Status& result : batch.results) {
                     *response.add_outcomes() = ToOutcome(result);
                   }
                   if constexpr (std::is_same_v<Response, v1::LinkResponse>) {
                     for (const uint64_t id : batch.cluster_ids) response.add_cluster_ids(id);
                     for (const uint64_t handle : batch.handles) response.add_handles(handle);
                   }
                   reply(absl::OkStatus());
                 });
      });
}

}  // namespace

bool CountRequest(const Session& session, Reply& reply) {
  absl::StatusOr<Charge> charge = session.owner().account->Take(Quota::kRequests);
  if (!charge.ok()) {
    reply(charge.status());
    return false;
  }
  reply = [inner = std::move(reply),
           held = *std::move(charge)](const absl::Status& status) mutable {
    held = {};
    inner(status);
  };
  return true;
}

Fence ReplyWhenFenced(Core& core, Reply reply) {
  return MakeFence(core.control, [reply = std::move(reply)]() mutable { reply(absl::OkStatus()); });
}

void AddSessionMethods(Core& core, Methods& methods) {
  methods.Add<v1::AttachRequest, v1::AttachResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        const absl::Status status = core.sessions.Attach(caller.uid, request);
        DescribeNode(core, *response.mutable_node());
        if (const driver::Hardware* hardware = core.devices.back_end().hardware()) {
          response.set_importer_id(hardware->importer_id);
          (*response.mutable_refusals())[kAddressableDevices] =
              "npulinkd drives real devices, whose memory npulink's ACL library cannot reach; link "
              "CANN's ACL, and take the rest from `pkg-config npulink-cann-comm`";
        }
        for (const auto& [call, text] : core.settings.product.Refusals()) {
          (*response.mutable_refusals())[call] = text;
        }
        if (core.settings.etcd.empty()) {
          (*response.mutable_refusals())[kFindingClusterIds] = "npulinkd runs without --etcd";
        }
        reply(status);
      });

  AddForSession<v1::RestoreRequest, v1::RestoreResponse>(
      core, methods, [&core](Session& session, const auto& request, auto& response, Reply reply) {
        if (const absl::Status refusal = session.Restore(request, response); !refusal.ok()) {
          return reply(refusal);
        }
        // The client's next task must find its labels back in place, on the ring's loop.
        session.VisitStreams([done = ReplyWhenFenced(core, std::move(reply))](Scheduler&) {});
      });
  AddForSession<v1::RegisterRequest, v1::RegisterResponse>(
      core, methods, [](Session& session, const auto& request, auto&, Reply reply) {
        session.Register(request, std::move(reply));
      });
  AddImmediate<v1::OpenEndpointResponse>(core, methods, &Session::OpenEndpoint);
  AddImmediate<v1::ListenResponse>(core, methods, &Session::Listen);

  AddForSession<v1::ReleaseRequest, v1::ReleaseResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        session.Release(request, ReplyWhenFenced(core, std::move(reply)));
      });
  AddForSession<v1::CloseEndpointRequest, v1::CloseEndpointResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        session.CloseEndpoint(request.endpoint(), ReplyWhenFenced(core, std::move(reply)));
      });

  using std::chrono::milliseconds;
  AddBatch<v1::LinkRequest, v1::LinkResponse>(
      core, methods, [&core](Endpoint& endpoint, auto& targets, auto& request, Batch::Done done) {
        core.Link(endpoint, targets, milliseconds(request.timeout_ms()), std::move(done));
      });
  AddBatch<v1::UnlinkRequest, v1::UnlinkResponse>(
      core, methods, [&core](Endpoint& endpoint, auto& targets, auto& request, Batch::Done done) {
        core.unlinker.Unlink(endpoint, targets, request.force(), milliseconds(request.timeout_ms()),
                             std::move(done));
      });
}

}  // namespace npulink::daemon
