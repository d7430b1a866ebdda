// What a session knows of its streams from the tasks that it has queued and the completions that it
// has read. The daemon decides; so the stream table need not know a mode to report its effect.
// Thread-safe: the task ring's lock guards it, and every record below.

#ifndef NPULINK_CLIENT_CORE_STREAM_STREAM_TABLE_H_
#define NPULINK_CLIENT_CORE_STREAM_STREAM_TABLE_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/core/base/callback_pool.h"
#include "client/core/ring/completion_thread.h"
#include "client/core/ring/task_ring.h"
#include "npulink/stream.h"

namespace npulink::internal {

// Names a TaskFailure in a status.
inline constexpr char kTaskFailureUrl[] = "npulink.v1/TaskFailure";
inline constexpr uint32_t kNoTicket = UINT32_MAX;

using FailureHandler = std::function<void(const absl::Status&)>;
using HostFunction = std::function<void(Stream::Resume)>;

struct StreamRecord;

// This is all that it takes to make a stream again in a restarted daemon.
struct StreamSettings {
  uint32_t id = 0;
  uint32_t context = 0;
  int device = 0;
  int priority = 0;
  std::optional<FailureMode> mode;
  // A context's stop mode outlasts the stream that set it.
  bool context_stops = false;
};

struct ContextRecord {
  // That of its default stream.
  uint32_t id = 0;
  int device = 0;
  // This says whether any of its streams has ever been set to stop mode.
  bool stops = false;
  // The daemon has stopped it for this.
  absl::Status failure;
  std::map<uint32_t, std::shared_ptr<StreamRecord>> streams;
  std::shared_ptr<const FailureHandler> handler;
  // No failure is reported while the handler has any of these still to see.
  std::deque<absl::Status> unhandled;
  uint64_t recoveries = 0;
};

// This says whether this thread must not be told of the context's failures yet.
bool AwaitsHandler(const ContextRecord& context);

struct StreamRecord {
  // With the context's, these are all that it takes to make the stream again.
  uint32_t id = 0;
  int priority = 0;
  std::optional<FailureMode> mode;
  std::shared_ptr<ContextRecord> context;

  uint64_t queued = 0;
  // The tasks that have not ended, as a list of tickets.
  uint32_t oldest = kNoTicket;
  uint32_t newest = kNoTicket;
  uint32_t depth = 0;
  uint64_t aborts = 0;
  uint64_t last_aborted = 0;
  // This says how many pushes an abort has left unfenced, and the result of the latest.
  uint64_t unfenced_pushes = 0;
  absl::Status unfenced_push;

  absl::Status unreported;
  uint64_t failures = 0;
  uint64_t reported_failures = 0;
};

// This is one record of an event.
struct Mark {
  // This is its ticket while it is queued; then ipc::kRecordReached or ipc::kRecordDropped.
  uint32_t record = ipc::kRecordDropped;
  Clock::time_point time;
  int waiters = 0;
};

struct EventRecord {
  std::shared_ptr<ContextRecord> context;
  std::shared_ptr<Mark> latest = std::make_shared<Mark>();
  bool recorded = false;
};

// This is what a task needs beyond its entry in the ring.
struct TaskExtras {
  const Operand* source = nullptr;
  const Operand* destination = nullptr;
  EventRecord* event = nullptr;
  HostFunction* function = nullptr;
};

class StreamTable final : private TaskOwner, private TaskRing::Listener {
 public:
  using StreamPointer = std::shared_ptr<StreamRecord>;
  using Time = Clock::time_point;

  StreamTable(TaskRing& ring, CompletionThread& thread);

  // This must come before any other call. Callbacks hold it only while they run.
  void set_self(std::weak_ptr<StreamTable> self) { self_ = std::move(self); }

  // A null context makes a new one on `device`, with this as its default stream.
  StreamPointer Add(std::shared_ptr<ContextRecord> context, int device, int priority);
  // The ids of the streams that the daemon is yet to destroy, this one among them.
  std::vector<uint32_t> Remove(const StreamRecord& stream);
  void RetryDestroying(const std::vector<uint32_t>& ids);
  // The streams come in the order of their ids.
  std::vector<StreamSettings> Settings();

  // stream.h has the contracts of these.
  absl::Status Queue(const StreamPointer& stream, ipc::Task task, const TaskExtras& extras);
  absl::Status Synchronize(const StreamPointer& stream, bool whole_context, Deadline deadline);
  absl::StatusOr<bool> Query(const StreamRecord& stream);
  absl::Status Abort(const StreamPointer& stream, bool recover_context, Deadline deadline);
  absl::Status Synchronize(const EventRecord& event, Deadline deadline);
  absl::StatusOr<std::optional<Time>> Query(const EventRecord& event);
  void SetHandler(ContextRecord& context, FailureHandler handler);

 private:
  using Lock = base::Lock<TaskRing>;

  struct Pending {
    StreamPointer stream;
    // This is 0 for an abort or a recovery, which is in no list.
    uint64_t number = 0;
    uint32_t earlier = kNoTicket;
    uint32_t later = kNoTicket;
    std::shared_ptr<Mark> mark;
    HostFunction function;
    // This is what the host function gave, since the ring carries only its code and some of its
    // text.
    absl::Status result;
  };

  // A stream's tasks up to some number.
  struct Span {
    StreamPointer stream;
    uint64_t last = 0;
    uint64_t aborts = 0;
    uint64_t unfenced_pushes = 0;
  };

  class Resumer;

  void OnCompletion(const ipc::Task& task, const ipc::Completion& completion,
                    absl::Status result) override;
  void OnDaemonLost(const absl::Status& reason) override;
  void OnClosed() override;

  // Learns of the modes that were set, by this process or by an operator.
  void CatchUpWithModes() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  static void NoteUnfencedPush(StreamRecord& stream, const absl::Status& result);
  static absl::Status UnfencedPushOf(const std::vector<Span>& spans);
  Pending& Track(const StreamPointer& stream, uint32_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void Link(const StreamPointer& stream, const ipc::Task& task)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void Unlink(const Pending& pending) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void Bind(EventRecord& event, ipc::Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void NoteFailure(const Pending& pending, ipc::TaskKind kind, const absl::Status& cause,
                   bool stops) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  static std::vector<Span> SpansOf(const StreamPointer& stream, bool whole_context);
  bool HasEnded(const Span& span) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  absl::Status AwaitHandler(Lock& lock, const ContextRecord& context, Deadline deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  // Withdraws the tasks that are left, and marks the memory of those that the daemon has begun.
  absl::Status GiveUp(const std::vector<Span>& spans) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  absl::Status StartThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void BeginHostFunction(uint32_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);
  void Discard(HostFunction& function) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ring_);

  // Runs on the pool.
  void HandleFailures(ContextRecord& context);

  TaskRing& ring_;
  CompletionThread& thread_;
  std::weak_ptr<StreamTable> self_;
  uint32_t newest_stream_ ABSL_GUARDED_BY(ring_) = 0;
  std::map<uint32_t, StreamRecord*> streams_ ABSL_GUARDED_BY(ring_);
  std::vector<uint32_t> undestroyed_ ABSL_GUARDED_BY(ring_);
  // The entries go by ticket.
  std::vector<Pending> pending_ ABSL_GUARDED_BY(ring_);
  std::condition_variable_any handled_;
  CallbackPool pool_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_STREAM_STREAM_TABLE_H_
