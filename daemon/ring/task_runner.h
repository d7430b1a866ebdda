// Carries out one session's tasks when their time has come. It knows nothing of their order.

#ifndef NPULINK_DAEMON_RING_TASK_RUNNER_H_
#define NPULINK_DAEMON_RING_TASK_RUNNER_H_

#include <map>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "daemon/calls/call_server.h"
#include "daemon/handover/claim.h"
#include "daemon/ring/memory_tasks.h"
#include "daemon/transfer/data_path.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// A runner lives on its loop, in a shared_ptr.
class TaskRunner : public std::enable_shared_from_this<TaskRunner> {
 public:
  struct Parts {
    std::shared_ptr<ipc::SessionRing> ring;
    std::shared_ptr<SessionResources> session;
    std::shared_ptr<const ChannelAccessTable> channels;
    // Copies take this path.
    std::shared_ptr<DataPath> local_path;
    // Without this, hand-overs are not recorded.
    HandOverLog* hand_overs = nullptr;
  };
  // This runs on the loop when a task is fenced, and never inside a call to the runner.
  using Finished = absl::AnyInvocable<void(uint32_t ticket, const absl::Status& result)>;

  TaskRunner(driver::Executor& loop, Parts parts, std::shared_ptr<CallServer> calls,
             Finished finished);
  // The hand-overs that are left count as ended with their owner.
  ~TaskRunner();

  // Resolves the task's memory and channel now, and gives its result if it has ended already.
  // `view` is the view of the back end that its context has, or null for the session's.
  std::optional<absl::Status> Start(const ipc::Task& task, std::shared_ptr<driver::Device> view);
  // Ties a task that is to wait its turn to the link that its cluster id stands for now.
  ipc::Task BindToLink(ipc::Task task) const;
  void Cancel(uint32_t ticket, const absl::Status& reason);
  // Ends a host function, if that is what holds the ticket.
  void Resume(uint32_t ticket, const absl::Status& result);
  // Ends the waits, offers and claims whose memory was revoked.
  void Sweep();
  // Adds the oldest of the live hand-overs that the request asks for, and counts the rest.
  void ListHandOvers(const v1::ListHandOversRequest& request,
                     v1::ListHandOversResponse& list) const;

 private:
  // This is a task that holds memory or a channel.
  struct Running {
    std::weak_ptr<TransferEnd> end;
    // Only a transfer or a call has a path, and only an offer an id.
    std::shared_ptr<DataPath> path;
    uint64_t offer = 0;
  };

  // These say whether the task has ended.
  absl::StatusOr<bool> Begin(const ipc::Task& task);
  absl::StatusOr<bool> BeginOnChannel(const ipc::Task& task, Action action);
  absl::StatusOr<bool> BeginCall(const ipc::Task& task);
  absl::StatusOr<bool> BeginOwnCall(const ipc::Task& task);
  absl::StatusOr<bool> BeginResolve(const ipc::Task& task);
  absl::StatusOr<bool> BeginOffer(const ipc::Task& task);
  absl::StatusOr<bool> BeginClaim(const ipc::Task& task);
  absl::StatusOr<bool> BeginCopy(const ipc::Task& task);
  absl::StatusOr<bool> BeginOnMemory(const ipc::Task& task);

  absl::StatusOr<std::shared_ptr<ChannelAccess>> ChannelOf(const ipc::Task& task) const;
  absl::StatusOr<Extents> Resolve(ipc::ArenaSpan span, const Scope& scope) const;
  absl::Status ReadTerms(const ipc::Task& task, google::protobuf::MessageLite& terms) const;
  template <typename Terms>
  absl::StatusOr<BlockTable> ReadBlocks(const ipc::Task& task, Terms& terms,
                                        const char* whose) const;
  std::shared_ptr<HandOver> NewHandOver(const char* role, absl::string_view key) const;
  // It does nothing if the task is no hand-over.
  void RecordEnd(uint32_t ticket, const absl::Status& result);
  std::shared_ptr<TransferEnd> Track(uint32_t ticket, Extents extents,
                                     std::shared_ptr<ChannelAccess> access,
                                     std::shared_ptr<DataPath> path);
  // Any thread may call the result.
  TransferEnd::Done Finisher(uint32_t ticket);

  driver::Executor& loop_;
  const Parts parts_;
  const std::shared_ptr<CallServer> calls_;
  const std::shared_ptr<WordWaits> word_waits_;
  Finished finished_;
  // This is the view of the task that is starting.
  std::shared_ptr<driver::Device> view_;
  uint64_t last_claim_ = 0;

  // These go by ticket.
  absl::flat_hash_map<uint32_t, Running> running_;
  std::map<uint32_t, std::shared_ptr<Claim>> claims_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<HandOver>> hand_overs_;
  absl::flat_hash_set<uint32_t> host_functions_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RING_TASK_RUNNER_H_
