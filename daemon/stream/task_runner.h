// Carries out one session's tasks when their time has come. It knows nothing of their order.

#ifndef NPULINK_DAEMON_STREAM_TASK_RUNNER_H_
#define NPULINK_DAEMON_STREAM_TASK_RUNNER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "daemon/transfer/path.h"
#include "driver/executor.h"
#include "driver/worker_pool.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// Lives on its loop, in a shared_ptr.
class TaskRunner : public std::enable_shared_from_this<TaskRunner> {
 public:
  struct Parts {
    std::shared_ptr<ipc::SessionRing> ring;
    std::shared_ptr<ClientMemory> memory;
    std::shared_ptr<const ConduitTable> conduits;
    // For copies.
    std::shared_ptr<Path> local_path;
    driver::WorkerPool* workers = nullptr;
  };
  // Runs on the loop when a task is fenced, never inside a call to the runner.
  using Finished = absl::AnyInvocable<void(uint32_t ticket, const absl::Status& result)>;

  TaskRunner(driver::Executor& loop, Parts parts, Finished finished)
      : loop_(loop), parts_(std::move(parts)), finished_(std::move(finished)) {}

  // Resolves the task's memory and channel now. Gives its result if it has ended already.
  // `view` is that of its context, or null for the session's.
  std::optional<absl::Status> Start(const ipc::Task& task, std::shared_ptr<driver::Device> view);
  // For a task that is to wait its turn: ties it to the link that its cluster id stands for now.
  ipc::Task BindToLink(ipc::Task task) const;
  void Cancel(uint32_t ticket, const absl::Status& reason);
  // Ends a host function, if that is what holds the ticket.
  void Resume(uint32_t ticket, const absl::Status& result);
  // Memory has changed or was revoked.
  void RecheckWords();

 private:
  struct Moving {
    std::weak_ptr<Side> side;
    // Null for a fill or an offer.
    std::shared_ptr<Path> path;
    uint64_t offer = 0;
  };

  struct WordWait {
    ipc::Task task;
    Extents word;
    driver::Clock::time_point began;
    std::shared_ptr<driver::Device> view;
  };

  // These say whether the task has ended.
  absl::StatusOr<bool> Begin(const ipc::Task& task);
  absl::StatusOr<bool> BeginOnChannel(const ipc::Task& task, Action action);
  absl::StatusOr<bool> BeginCall(const ipc::Task& task);
  absl::StatusOr<bool> BeginOwnCall(const ipc::Task& task);
  absl::StatusOr<bool> BeginOffer(const ipc::Task& task);
  absl::StatusOr<bool> BeginResolve(const ipc::Task& task);
  absl::StatusOr<bool> BeginCopy(const ipc::Task& task);
  absl::StatusOr<bool> BeginFill(const ipc::Task& task);
  absl::StatusOr<bool> BeginOnWord(const ipc::Task& task);
  absl::StatusOr<bool> Check(const WordWait& wait) const;

  absl::StatusOr<uint64_t> HandleOf(const ipc::Task& task) const;
  absl::StatusOr<std::shared_ptr<Conduit>> ConduitOf(const ipc::Task& task) const;
  absl::StatusOr<Extents> Resolve(ipc::ArenaSpan span, const Scope& scope) const;
  std::shared_ptr<Side> Track(uint32_t ticket, Extents extents, std::shared_ptr<Conduit> conduit,
                              std::shared_ptr<Path> path);
  // The result may be called from any thread.
  Side::Done Finisher(uint32_t ticket);
  void CheckWords();
  driver::Device& DeviceFor(const std::shared_ptr<driver::Device>& view) const {
    return view != nullptr ? *view : *parts_.memory->device;
  }

  driver::Executor& loop_;
  const Parts parts_;
  Finished finished_;
  // Of the task that is starting.
  std::shared_ptr<driver::Device> view_;
  // All by ticket.
  absl::flat_hash_map<uint32_t, Moving> moving_;
  absl::flat_hash_set<uint32_t> host_functions_;
  std::map<uint32_t, WordWait> word_waits_;
  driver::Timer word_timer_;
  bool recheck_posted_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STREAM_TASK_RUNNER_H_
