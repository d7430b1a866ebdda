// The daemon's end of a session's ring: takes its tasks, hands them on and posts their results.

#ifndef NPULINK_DAEMON_RING_RING_SERVER_H_
#define NPULINK_DAEMON_RING_RING_SERVER_H_

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>

#include "daemon/ring/task_runner.h"
#include "daemon/stream/scheduler.h"
#include "driver/runtime/event_loop.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// The server is called from the control loop. Its work happens on `loop`, in order.
class RingServer : public std::enable_shared_from_this<RingServer>,
                   private driver::EventLoop::Poller,
                   private Scheduler::Runner {
 public:
  // A server that was opened must be closed, and that is its last call. The session gets its
  // staging and its call server here.
  static std::shared_ptr<RingServer> Open(driver::EventLoop& loop, base::UniqueFd doorbell,
                                          TaskRunner::Parts parts,
                                          std::shared_ptr<Account> account);
  // The fence is held until the ring is left alone.
  void Close(Fence fence);

  // Both call `visitor` on the loop, after all that the client has submitted so far was taken.
  void Visit(absl::AnyInvocable<void(Scheduler&)> visitor);
  void VisitRunner(absl::AnyInvocable<void(const TaskRunner&)> visitor) {
    Visit([this, visitor = std::move(visitor)](Scheduler&) mutable { visitor(*runner_); });
  }
  // Ends the waits, offers and claims whose memory was revoked.
  void Sweep();
  CallServer& calls() const { return *calls_; }

 private:
  RingServer(driver::EventLoop& loop, base::UniqueFd doorbell, TaskRunner::Parts parts,
             std::shared_ptr<Account> account);

  bool Poll() override;
  bool Rest() override;
  void Wake();

  bool Begin(uint32_t ticket) override;
  std::optional<absl::Status> Start(const ipc::Task& task) override;
  void Cancel(uint32_t ticket, const absl::Status& reason) override;
  void Report(uint32_t ticket, ipc::Verdict verdict, const absl::Status& cause) override;
  void RecordMode(uint32_t stream, uint32_t context, FailureMode mode) override;

  // This says whether there were any.
  bool TakeTasks(uint32_t most);
  void Take(const ipc::Task& task);
  // This says whether the task counts against the quota of requests, from now until it ends.
  bool Count(uint32_t ticket);
  std::optional<absl::Status> RunAtOnce(const ipc::Task& task);

  driver::EventLoop& loop_;
  std::shared_ptr<ipc::SessionRing> ring_;
  std::shared_ptr<SessionResources> session_;
  std::shared_ptr<Account> account_;
  base::UniqueFd doorbell_;
  driver::EventLoop::Watch doorbell_watch_;
  std::shared_ptr<CallServer> calls_;
  std::shared_ptr<TaskRunner> runner_;
  std::shared_ptr<Scheduler> scheduler_;
  // The tickets of tasks that were taken and have not ended.
  std::bitset<ipc::kTickets> held_;
  // One that found no room keeps its place in its stream, and fails there if there is still none.
  std::bitset<ipc::kTickets> counted_;
  uint32_t taken_ = 0;
  uint32_t completed_ = 0;
  uint32_t announced_ = 0;
  bool notice_due_ = false;
  bool polling_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RING_RING_SERVER_H_
