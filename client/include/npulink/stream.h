// Ordered queues of tasks, which the daemon runs. session.h lists the error codes.
//
// Context, Stream and Event are cheap handles: copies name the same object, which goes with the
// last of them. Queueing a task does not wait for it, and borrows nothing but the memory that the
// task names. It waits only while the queue is full, for up to ten seconds. A task's own failure
// comes from Synchronize.

#ifndef NPULINK_STREAM_H_
#define NPULINK_STREAM_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "npulink/endpoint.h"
#include "npulink/reduction.h"
#include "npulink/selection.h"
#include "npulink/session.h"

namespace npulink {

namespace internal {
class ContextState;
class EventState;
class StreamState;
}  // namespace internal

// As a time-out: wait for as long as the daemon lives.
inline constexpr std::chrono::milliseconds kForever = std::chrono::milliseconds::max();

enum class FailureMode {
  // Later tasks run, and the stream's next Synchronize reports the last failure, once.
  kContinue,
  // For the whole context: after a failure no task starts, and every call that queues, waits or
  // asks gives that failure, until Context::Recover.
  kStop,
};

struct TaskFailure {
  enum class Kind { kMemory, kChannel, kWait, kHostFunction };

  Kind kind{};
  uint32_t stream = 0;
  // Counts the stream's tasks from 1.
  uint64_t task = 0;
};

// Tells a task's failure from that of the call which reported it.
std::optional<TaskFailure> FailedTask(const absl::Status& status);

class Event;
class Stream;

// Streams and events that fail together.
class Context {
 public:
  static absl::StatusOr<Context> Create(const Session& session, int device);

  int device() const;
  Stream default_stream() const;
  // Of the tasks that are ready to run, those of lower `priority`, from 0 to 7, go first.
  absl::StatusOr<Stream> CreateStream(int priority = 0) const;
  Event CreateEvent() const;

  // Waits for all of its streams, and gives the first failure met.
  absl::Status Synchronize(std::chrono::milliseconds timeout) const;
  // Aborts all of its streams and forgets their failures. The mode stays.
  absl::Status Recover() const;
  // Runs on a thread of the library, once for each task that fails and before that is reported.
  void OnFailure(std::function<void(const absl::Status&)> handler) const;

  bool operator==(const Context& other) const { return state_ == other.state_; }

 private:
  friend class Event;
  friend class Stream;
  explicit Context(std::shared_ptr<internal::ContextState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::ContextState> state_;
};

// A point in a stream. Each Record moves it; a wait is for the latest Record before it was asked.
class Event {
 public:
  Context context() const;
  // Both give kFailedPrecondition if it was never recorded, and kCancelled if that was aborted.
  absl::Status Synchronize(std::chrono::milliseconds timeout) const;
  // When the stream got there, or nothing if it has not yet.
  absl::StatusOr<std::optional<std::chrono::steady_clock::time_point>> Query() const;

 private:
  friend class Context;
  friend class Stream;
  explicit Event(std::shared_ptr<internal::EventState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::EventState> state_;
};

// The other end of a transfer.
struct Remote {
  const Endpoint& endpoint;
  Target target;
};

struct TransferOptions {
  // From the task's start.
  std::chrono::milliseconds timeout = kForever;
  // It may run beside the transfers before it that allow this too. Other tasks wait for them all.
  bool overlap = false;
  // Combines the source with the destination, which must be one range from Session::Allocate.
  std::optional<Reduction> reduction;
  // It fails and moves nothing while a chained transfer before it, on the same stream and channel,
  // has a failure that no Synchronize has reported. So a flag never follows data that did not come.
  bool chained = false;
};

// How a 64-bit word v must relate to a value.
enum class Comparison {
  kAtLeast,  // v - value, as a signed number, is not negative.
  kEqual,
  kAnd,  // v & value is not 0.
  kNor,  // ~(v | value) is not 0.
};

// When the last handle goes, tasks that are still queued are aborted.
class Stream {
 public:
  // Ends a host function. Call it once, from any thread; dropping it fails the task.
  using Resume = std::function<void(absl::Status)>;

  // Unique in the session.
  uint32_t id() const;
  int priority() const;
  Context context() const;

  // Once for each stream; a second call gives kAlreadyExists and changes nothing.
  absl::Status SetFailureMode(FailureMode mode) const;
  // The stream's own setting, although kStop on any stream covers its whole context.
  absl::StatusOr<FailureMode> failure_mode() const;

  // These take memory from Session::Allocate. If it is freed before the task runs, the task fails
  // and touches nothing. The ranges of a copy must not overlap in part, and a word must be aligned.
  // AddValue is atomic against other tasks, but not against the process's own stores.
  absl::Status Copy(void* destination, const void* source, size_t bytes,
                    std::optional<Reduction> reduction = std::nullopt) const;
  absl::Status Fill(void* destination, uint8_t value, size_t bytes) const;
  absl::Status WriteValue(uint64_t* word, uint64_t value) const;
  absl::Status AddValue(uint64_t* word, uint64_t value) const;
  absl::Status WaitValue(const uint64_t* word, Comparison comparison, uint64_t value,
                         std::chrono::milliseconds timeout = kForever) const;

  // As Endpoint's. A cluster id stands for the link that has it when the task is queued.
  absl::Status Pull(const Remote& remote, const Selection& remote_source,
                    const Selection& local_destination, const TransferOptions& options = {}) const;
  absl::Status Push(const Remote& remote, const Selection& local_source,
                    const Selection& remote_destination, const TransferOptions& options = {}) const;
  // Raises a signal at the channel's other end. So that nobody is told of bytes that never came, it
  // fails instead while this stream has a failure that no Synchronize has reported.
  absl::Status Signal(const Endpoint& endpoint, ChannelId channel, uint32_t index) const;
  // Takes one raising of a signal at this end. Those that came early are kept.
  absl::Status WaitSignal(const Endpoint& endpoint, ChannelId channel, uint32_t index,
                          std::chrono::milliseconds timeout = kForever) const;

  absl::Status Record(const Event& event) const;
  // The event may be another context's. kFailedPrecondition if it was never recorded. The task
  // fails if an abort or a stop drops the record.
  absl::Status Wait(const Event& event) const;

  // The function runs on a thread of the library, and holds up the stream until it returns. An
  // error fails the task. It must not wait for this stream.
  absl::Status Call(std::function<absl::Status()> function) const;
  // The same for one that only hands the work over, and returns at once.
  absl::Status Defer(std::function<void(Resume)> function) const;

  // Waits for the tasks queued so far. After kDeadlineExceeded they go on; kCancelled means that
  // the stream was aborted meanwhile.
  absl::Status Synchronize(std::chrono::milliseconds timeout) const;
  // Whether all of its tasks have ended.
  absl::StatusOr<bool> Query() const;
  // Cancels the running task, drops the rest, and returns when they are fenced. A host function
  // that has begun runs to its end. The stream stays usable. A silent daemon gets two seconds.
  absl::Status Abort() const;

 private:
  friend class Context;
  explicit Stream(std::shared_ptr<internal::StreamState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::StreamState> state_;
};

}  // namespace npulink

#endif  // NPULINK_STREAM_H_
