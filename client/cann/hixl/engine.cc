#include "client/cann/hixl/engine.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cann/common/current_device.h"
#include "client/cann/common/option_text.h"
#include "client/core/api/private.h"
#include "proto/base/status_macros.h"

namespace npulink::hixl {
namespace {

using base::Clock;
using base::TimeLeft;
using std::chrono::milliseconds;
using Phase = ConnectPool::Phase;

// TransferAsync takes no time-out, so it gets the longest that TransferSync could.
constexpr milliseconds kRequestTimeout{INT32_MAX};
constexpr milliseconds kRequestConnectTimeout{3000};
constexpr size_t kMaxNotifyTextBytes = 1024;

// HIXL has no cluster ids. Random ones keep clients apart, and tell a restarted engine from the
// one that had its name before.
absl::StatusOr<std::unique_ptr<Endpoint>> OpenEndpoint(const Session& session, int device,
                                                       const std::string& name) {
  std::random_device source;
  const uint64_t cluster_id = std::uniform_int_distribution<uint64_t>(0, INT64_MAX)(source);
  return Endpoint::Open(
      session, {.device = device, .cluster_id = cluster_id, .name = name, .last_piece_wins = true});
}

std::vector<Endpoint*> Present(Endpoint* dialler, Endpoint* listener) {
  if (listener == nullptr) return {dialler};
  return {dialler, listener};
}

void CopyRange(Range from, Range to) {
  std::memcpy(reinterpret_cast<void*>(to.address), reinterpret_cast<const void*>(from.address),
              from.length);
}

// A note is the name's length, a colon, the name and the message.
std::string NoteOf(const ::hixl::NotifyDesc& notify) {
  return absl::StrCat(notify.name.GetLength(), ":", cann::View(notify.name),
                      cann::View(notify.notify_msg));
}

::hixl::NotifyDesc NotifyOf(absl::string_view note) {
  const std::pair<absl::string_view, absl::string_view> fields =
      absl::StrSplit(note, absl::MaxSplits(':', 1));
  const absl::string_view texts = fields.second;
  const size_t cut = std::min(cann::ParseDigits<size_t>(fields.first).value_or(0), texts.size());
  return {{texts.data(), cut}, {texts.data() + cut, texts.size() - cut}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Open(const Settings& settings) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  const int device =
      cann::CurrentDevice().value_or(session.devices().empty() ? 0 : session.devices()[0].id);
  ASSIGN_OR_RETURN(auto dialler, OpenEndpoint(session, device, ""));
  std::unique_ptr<Endpoint> listener;
  if (!settings.listen_name.empty()) {
    ASSIGN_OR_RETURN(listener, OpenEndpoint(session, device, settings.listen_name));
    if (settings.serve_unregistered) RETURN_IF_ERROR(extension::RegisterAllMemory(*listener));
  }
  return absl::WrapUnique(new Engine(session, settings, std::move(dialler), std::move(listener)));
}

Engine::Engine(Session session, const Settings& settings, std::unique_ptr<Endpoint> dialler,
               std::unique_ptr<Endpoint> listener)
    : session_(std::move(session)),
      stage_unregistered_(settings.stage_unregistered),
      dialler_(std::move(dialler)),
      listener_(std::move(listener)),
      regions_(Present(dialler_.get(), listener_.get())),
      connections_(*dialler_, settings.auto_connect),
      requests_(connections_),
      pool_(settings.connect_threads, settings.connect_queue_capacity) {}

void Engine::Close() {
  connections_.DisconnectAll();
  // If the daemon does not answer, the session goes on asking.
  for (Endpoint* endpoint : Present(dialler_.get(), listener_.get()))
    endpoint->Close().IgnoreError();
}

absl::Status Engine::Connect(const std::string& remote, milliseconds timeout) {
  return connections_.Connect(remote, Clock::now() + timeout);
}

absl::Status Engine::Disconnect(const std::string& remote, milliseconds timeout) {
  const Deadline deadline = Clock::now() + timeout;
  absl::Status status = requests_.Cancel(remote);
  status.Update(connections_.Disconnect(remote, deadline));
  return status;
}

absl::Status Engine::QueueConnect(const std::string& remote, milliseconds timeout) {
  return pool_.Submit({remote, Phase::CONNECT_PENDING, Phase::CONNECTING, [this, remote, timeout] {
                         const absl::Status status = Connect(remote, timeout);
                         const bool connected = status.ok() || absl::IsAlreadyExists(status);
                         return connected ? Phase::CONNECTED : Phase::CONNECT_FAILED;
                       }});
}

absl::Status Engine::QueueDisconnect(const std::string& remote, milliseconds timeout) {
  return pool_.Submit(
      {remote, Phase::DISCONNECT_PENDING, Phase::DISCONNECTING, [this, remote, timeout] {
         Disconnect(remote, timeout).IgnoreError();
         return Phase::NOT_CONNECT;
       }});
}

absl::Status Engine::Transfer(const std::string& remote, ::hixl::TransferOp operation,
                              Descriptors descriptors, milliseconds timeout) {
  const Deadline deadline = Clock::now() + timeout;
  ASSIGN_OR_RETURN(const Plan plan,
                   Prepare(remote, operation, descriptors, stage_unregistered_, deadline));
  absl::Status status =
      plan.unregistered.empty() ? Run(plan, plan.local, deadline) : RunStaged(plan, deadline);
  if (!status.ok()) connections_.OnFailure(remote, plan.cluster_id);
  return status;
}

absl::StatusOr<::hixl::TransferReq> Engine::StartTransfer(const std::string& remote,
                                                          ::hixl::TransferOp operation,
                                                          Descriptors descriptors,
                                                          const void* user_data) {
  ASSIGN_OR_RETURN(const Plan plan, Prepare(remote, operation, descriptors, /*may_stage=*/false,
                                            Clock::now() + kRequestConnectTimeout));
  const Selection here = absl::MakeConstSpan(plan.local);
  const Selection there = absl::MakeConstSpan(plan.remote);
  const StartOptions options{.timeout = kRequestTimeout};
  ASSIGN_OR_RETURN(Operation started,
                   plan.read ? dialler_->StartPull(plan.cluster_id, there, here, options)
                             : dialler_->StartPush(plan.cluster_id, here, there, options));
  return requests_.Add(std::move(started), remote, plan.cluster_id, user_data);
}

absl::Status Engine::SendNotify(const std::string& remote, const ::hixl::NotifyDesc& notify,
                                milliseconds timeout) {
  if (std::max(notify.name.GetLength(), notify.notify_msg.GetLength()) > kMaxNotifyTextBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("name has ", notify.name.GetLength(), " bytes and notify_msg ",
                     notify.notify_msg.GetLength(), "; each may have ", kMaxNotifyTextBytes));
  }
  ASSIGN_OR_RETURN(const uint64_t cluster_id, connections_.Find(remote));
  return extension::Mailbox(*dialler_).SendNote(cluster_id, NoteOf(notify), timeout);
}

absl::StatusOr<std::vector<::hixl::NotifyDesc>> Engine::TakeNotifies() {
  std::vector<::hixl::NotifyDesc> notifies;
  if (!listener_) return notifies;
  ASSIGN_OR_RETURN(const auto notes, extension::Mailbox(*listener_).TakeNotes());
  notifies.reserve(notes.size());
  for (const std::string& note : notes) notifies.push_back(NotifyOf(note));
  return notifies;
}

absl::StatusOr<Engine::Plan> Engine::Prepare(const std::string& remote,
                                             ::hixl::TransferOp operation, Descriptors descriptors,
                                             bool may_stage, Deadline deadline) {
  if (operation != ::hixl::READ && operation != ::hixl::WRITE) {
    return absl::InvalidArgumentError(
        absl::StrCat("operation ", operation, " is not READ or WRITE"));
  }
  if (descriptors.empty()) return absl::InvalidArgumentError("the list of descriptors is empty");
  Plan plan{.read = operation == ::hixl::READ};
  plan.local.reserve(descriptors.size());
  plan.remote.reserve(descriptors.size());
  for (const ::hixl::TransferOpDesc& descriptor : descriptors) {
    if (descriptor.local_addr == 0 || descriptor.remote_addr == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("descriptor ", plan.local.size(), " has a null address"));
    }
    plan.local.push_back({descriptor.local_addr, descriptor.len});
    plan.remote.push_back({descriptor.remote_addr, descriptor.len});
  }
  ASSIGN_OR_RETURN(plan.cluster_id, connections_.Use(remote, deadline));
  ASSIGN_OR_RETURN(plan.unregistered, regions_.FindUnregistered(plan.local));
  if (may_stage || plan.unregistered.empty()) return plan;
  return absl::OutOfRangeError(absl::StrCat("the local memory of descriptor ", plan.unregistered[0],
                                            " is not registered; call RegisterMem first"));
}

absl::Status Engine::Run(const Plan& plan, absl::Span<const Range> local, Deadline deadline) {
  const Selection remote = absl::MakeConstSpan(plan.remote);
  return plan.read ? dialler_->Pull(plan.cluster_id, remote, local, TimeLeft(deadline))
                   : dialler_->Push(plan.cluster_id, local, remote, TimeLeft(deadline));
}

// Through a buffer of the call's own. Registering the memory in place would cost a round trip for
// each piece, and one call's release would cancel another call that uses the same bytes.
absl::Status Engine::RunStaged(const Plan& plan, Deadline deadline) {
  uint64_t bytes = 0;
  for (const size_t i : plan.unregistered) {
    const Range range = plan.local[i];
    RETURN_IF_ERROR(
        session_.AllocationOf(reinterpret_cast<void*>(range.address), range.length).status());
    if (__builtin_add_overflow(bytes, range.length, &bytes)) {
      return absl::InvalidArgumentError("the descriptors' lengths add up to more than 2^64");
    }
  }
  ASSIGN_OR_RETURN(void* const buffer, session_.Allocate(kHostMemory, bytes));
  const absl::Cleanup free_buffer = [&] { session_.Free(buffer).IgnoreError(); };
  ASSIGN_OR_RETURN(const RegionId region, dialler_->RegisterRegion(buffer, bytes));
  const absl::Cleanup unregister = [&] { dialler_->UnregisterRegion(region).IgnoreError(); };

  std::vector<Range> staged = plan.local;
  auto next = reinterpret_cast<uintptr_t>(buffer);
  for (const size_t i : plan.unregistered) {
    staged[i].address = std::exchange(next, next + staged[i].length);
    if (!plan.read) CopyRange(plan.local[i], staged[i]);
  }
  RETURN_IF_ERROR(Run(plan, staged, deadline));
  if (plan.read) {
    // In their order, so that the last of two pieces that overlap wins.
    for (const size_t i : plan.unregistered) CopyRange(staged[i], plan.local[i]);
  }
  return absl::OkStatus();
}

}  // namespace npulink::hixl
