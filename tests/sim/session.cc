#include "tests/sim/session.h"

#include "absl/strings/str_cat.h"
#include "daemon/calls/call_server.h"
#include "driver/registry/registry.h"
#include "proto/ipc/push_fence.h"

namespace npulink::sim {
namespace {

// For threads that lag, and for the grace of a forced unlink.
constexpr Clock::duration kLateness = 200ms;

std::shared_ptr<driver::Device> HostDevice() {
  static const std::shared_ptr<driver::Device> device = driver::OpenDevice("host").value();
  return device;
}

}  // namespace

Session::Session(Timeline& time, Daemon& daemon, const Identity& identity,
                 std::shared_ptr<ipc::SessionRing> ring)
    : time_(time),
      daemon_(daemon),
      ring_(std::move(ring)),
      owner_{.tenant = "0",
             .account = daemon.plane().tenants.AccountOf("0"),
             .incarnation = identity.incarnation,
             .journal = std::make_shared<daemon::LinkJournal>(ring_)},
      endpoint_(std::make_shared<daemon::Endpoint>(
          daemon::Endpoint{owner_, kEndpoint, 0, identity.cluster_id})) {
  daemon::ControlPlane& plane = daemon.plane();
  const std::shared_ptr<daemon::DataPath> local_path = plane.peers.self()->path();
  daemon::SessionResources& memory = *owner_.resources;
  memory.id = identity.incarnation;
  memory.device = HostDevice();
  memory.calls = call_server_ =
      std::make_shared<daemon::CallServer>(daemon.host().io, ring_, [] {});
  runner_ = std::make_shared<daemon::TaskRunner>(
      daemon.host().io,
      daemon::TaskRunner::Parts{ring_, owner_.resources, owner_.channels, local_path}, call_server_,
      [this, life = std::weak_ptr(calls_)](uint32_t ticket, const absl::Status& result) {
        if (!life.expired()) End(ticket, result);
      });

  for (const auto& [slot, record] : owner_.journal->Load()) {
    if (!plane.resumer.Restore(*endpoint_, slot, record)) owner_.journal->Erase(slot);
  }
  if (!plane.names.Rename(*endpoint_, identity.name).ok()) time_.Violate("a dead name is taken");
}

Session::~Session() {
  TakeCalls();
  owner_.journal = nullptr;
  daemon_.plane().names.Release(*endpoint_);
  daemon_.plane().channels.CloseAll(endpoint_, absl::AbortedError("the process has ended"));
  space().RemoveEndpoint(kEndpoint, nullptr);
  daemon_.Sweep(owner_.resources->id);
  daemon_.host().io.Post([calls = call_server_, runner = runner_] { calls->Close(); });
}

std::vector<Done> Session::TakeCalls() {
  std::vector<Done> all;
  for (auto& [ticket, call] : *calls_) all.push_back(std::exchange(call.done, nullptr));
  return all;
}

Done Session::Begin(const char* what, Clock::duration timeout, Done done) {
  (*calls_)[++last_ticket_] = {what, time_.now(), timeout, std::move(done)};
  return [this, life = std::weak_ptr(calls_), ticket = last_ticket_](const absl::Status& result) {
    if (!life.expired()) End(ticket, result);
  };
}

void Session::End(uint32_t ticket, const absl::Status& result) {
  CheckDeadlines();
  const auto call = calls_->extract(ticket);
  if (call.empty()) time_.Violate("a call has ended twice");
  if (call.mapped().done != nullptr) call.mapped().done(result);
}

void Session::CheckDeadlines() const {
  for (const auto& [ticket, call] : *calls_) {
    if (time_.now() > std::max(call.began, daemon_.host().io.thaw()) + call.timeout + kLateness) {
      time_.Violate(absl::StrCat(call.what, " hangs"));
    }
  }
}

uint32_t Session::Start(ipc::Task task, const test::Words& source, const test::Words& destination,
                        Done done) {
  const Clock::duration fence = task.kind == ipc::TaskKind::kPush ? ipc::kPushFenceTime : 0ms;
  Done end = Begin("a task", task.timeout_ms * 1ms + fence, std::move(done));
  task.ticket = last_ticket_;
  task.newest_region = UINT64_MAX;
  task.transfer.endpoint = kEndpoint;
  task.transfer.source = test::PutInArena(*ring_, arena_used_, source);
  task.transfer.destination = test::PutInArena(*ring_, arena_used_, destination);
  if (const std::optional<absl::Status> result = runner_->Start(task, nullptr)) {
    daemon_.host().io.Post([end = std::move(end), result] { end(*result); });
  }
  return task.ticket;
}

void Session::Link(const daemon::LinkTarget& target, std::chrono::milliseconds timeout, Done done) {
  daemon_.plane().linker.Link(*endpoint_, {target}, timeout,
                              [end = Begin("a link", timeout, std::move(done))](
                                  const daemon::Batch& batch) { end(batch.results[0]); });
}

void Session::Unlink(const daemon::LinkTarget& target, bool force,
                     std::chrono::milliseconds timeout) {
  daemon_.plane().unlinker.Unlink(*endpoint_, {target}, force, timeout,
                                  [end = Begin("an unlink", timeout, nullptr)](
                                      const daemon::Batch& batch) { end(batch.results[0]); });
}

void Session::Release(uint64_t region, uint64_t cache, Done fenced) {
  Loop& control = daemon_.host().control;
  const daemon::Fence fence = daemon::MakeFence(
      control, [end = Begin("a fence", {}, std::move(fenced))] { end(absl::OkStatus()); });
  space().Remove({region}, {{kEndpoint, cache}}, fence);
  daemon_.Sweep(owner_.resources->id);
  daemon_.host().io.Post([runner = runner_] { runner->Sweep(); });
}

}  // namespace npulink::sim
