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

// As a time-out, this waits for as long as the daemon lives.
inline constexpr std::chrono::milliseconds kForever = std::chrono::milliseconds::max();

enum class FailureMode {
  // Later tasks run, and the stream's next Synchronize reports the last failure, once.
  kContinue,
  // This covers the whole context: after a failure no task starts, and every call that queues,
  // waits or asks gives that failure, until Context::Recover.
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
inline std::optional<TaskFailure> FailedTask(const absl::Status& status);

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

  bool operator==(const Context& other) const {
    return npulink_context_equal(handle(), other.handle());
  }

  // The C API's handle lasts as long as any copy of this.
  npulink_context* handle() const { return handle_.get(); }

  // Takes the handle over.
  explicit Context(npulink_context* handle) : handle_(handle, npulink_context_release) {}

 private:
  std::shared_ptr<npulink_context> handle_;
};

// A point in a stream. Each Record moves it; a wait is for the latest Record before it was asked.
class Event {
 public:
  Context context() const;
  // Both give kFailedPrecondition if it was never recorded, and kCancelled if that was aborted.
  absl::Status Synchronize(std::chrono::milliseconds timeout) const;
  // When the stream got there, or nothing if it has not yet.
  absl::StatusOr<std::optional<std::chrono::steady_clock::time_point>> Query() const;

  // The C API's handle lasts as long as any copy of this.
  npulink_event* handle() const { return handle_.get(); }

  // Takes the handle over.
  explicit Event(npulink_event* handle) : handle_(handle, npulink_event_release) {}

 private:
  std::shared_ptr<npulink_event> handle_;
};

// The other end of a transfer.
struct Remote {
  const Endpoint& endpoint;
  Target target;
};

struct TransferOptions {
  // The time runs from the task's start.
  std::chrono::milliseconds timeout = kForever;
  // It may run beside the transfers before it that allow this too. Other tasks wait for them all.
  bool overlap = false;
  // Combines the source with the destination, which must be one range from Session::Allocate.
  std::optional<Reduction> reduction;
  // It fails and moves nothing while a chained transfer before it, on the same stream and channel,
  // has a failure that no Synchronize has reported. So a flag never follows data that did not come.
  bool chained = false;
};

// This says how a 64-bit word v must relate to a value.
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

  // These work as Endpoint's do. A cluster id stands for the link that has it when the task is
  // queued.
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
  // This says whether all of its tasks have ended.
  absl::StatusOr<bool> Query() const;
  // Cancels the running task, drops the rest, and returns when they are fenced. A host function
  // that has begun runs to its end. The stream stays usable. A silent daemon gets two seconds.
  absl::Status Abort() const;

  // The C API's handle lasts as long as any copy of this.
  npulink_stream* handle() const { return handle_.get(); }

  // Takes the handle over.
  explicit Stream(npulink_stream* handle) : handle_(handle, npulink_stream_release) {}

 private:
  std::shared_ptr<npulink_stream> handle_;
};

namespace detail {

class CReduction {
 public:
  explicit CReduction(const std::optional<Reduction>& reduction) {
    if (reduction) {
      value_ = {static_cast<uint8_t>(reduction->operation),
                static_cast<uint8_t>(reduction->element)};
    }
  }

  const npulink_reduction* get() const { return value_ ? &*value_ : nullptr; }

 private:
  std::optional<npulink_reduction> value_;
};

template <typename Function>
absl::Status QueueTransfer(Function function, const Stream& stream, const Remote& remote,
                           const Selection& source, const Selection& destination,
                           const TransferOptions& options) {
  const CTransfer transfer(source, destination, options.timeout,
                           Flag(options.overlap, NPULINK_TRANSFER_OVERLAP) |
                               Flag(options.chained, NPULINK_TRANSFER_CHAINED));
  return Take(function(stream.handle(), remote.endpoint.handle(), ToC(remote.target),
                       transfer.get(), CReduction(options.reduction).get()));
}

}  // namespace detail

inline std::optional<TaskFailure> FailedTask(const absl::Status& status) {
  npulink_task_failure failure{};
  if (!npulink_error_failed_task(detail::ToError(status).get(), &failure)) return std::nullopt;
  return TaskFailure{static_cast<TaskFailure::Kind>(failure.kind), failure.stream, failure.task};
}

inline absl::StatusOr<Context> Context::Create(const Session& session, int device) {
  return detail::Get<Context, npulink_context*>(npulink_context_create, session.handle(), device);
}

inline int Context::device() const { return npulink_context_device(handle()); }

inline Stream Context::default_stream() const {
  return Stream(npulink_context_default_stream(handle()));
}

inline absl::StatusOr<Stream> Context::CreateStream(int priority) const {
  return detail::Get<Stream, npulink_stream*>(npulink_context_create_stream, handle(), priority);
}

inline Event Context::CreateEvent() const { return Event(npulink_context_create_event(handle())); }

inline absl::Status Context::Synchronize(std::chrono::milliseconds timeout) const {
  return detail::Take(npulink_context_synchronize(handle(), timeout.count()));
}

inline absl::Status Context::Recover() const {
  return detail::Take(npulink_context_recover(handle()));
}

inline void Context::OnFailure(std::function<void(const absl::Status&)> handler) const {
  using Handler = decltype(handler);
  if (handler == nullptr) return npulink_context_on_failure(handle(), nullptr, nullptr, nullptr);
  const auto run = [](void* data, const npulink_error* error) noexcept {
    (*static_cast<Handler*>(data))(detail::ToStatus(error));
  };
  npulink_context_on_failure(handle(), run, new Handler(std::move(handler)),
                             detail::Dispose<Handler>);
}

inline Context Event::context() const { return Context(npulink_event_context(handle())); }

inline absl::Status Event::Synchronize(std::chrono::milliseconds timeout) const {
  return detail::Take(npulink_event_synchronize(handle(), timeout.count()));
}

inline absl::StatusOr<std::optional<std::chrono::steady_clock::time_point>> Event::Query() const {
  using Time = std::chrono::steady_clock::time_point;
  bool reached = false;
  int64_t time_ns = 0;
  if (auto* error = npulink_event_query(handle(), &reached, &time_ns)) return detail::Take(error);
  return reached ? std::optional(Time(std::chrono::nanoseconds(time_ns))) : std::nullopt;
}

inline uint32_t Stream::id() const { return npulink_stream_id(handle()); }

inline int Stream::priority() const { return npulink_stream_priority(handle()); }

inline Context Stream::context() const { return Context(npulink_stream_context(handle())); }

inline absl::Status Stream::SetFailureMode(FailureMode mode) const {
  return detail::Take(npulink_stream_set_failure_mode(handle(), static_cast<int>(mode)));
}

inline absl::StatusOr<FailureMode> Stream::failure_mode() const {
  return detail::Get<FailureMode, int>(npulink_stream_failure_mode, handle());
}

inline absl::Status Stream::Copy(void* destination, const void* source, size_t bytes,
                                 std::optional<Reduction> reduction) const {
  return detail::Take(npulink_stream_copy(handle(), destination, source, bytes,
                                          detail::CReduction(reduction).get()));
}

inline absl::Status Stream::Fill(void* destination, uint8_t value, size_t bytes) const {
  return detail::Take(npulink_stream_fill(handle(), destination, value, bytes));
}

inline absl::Status Stream::WriteValue(uint64_t* word, uint64_t value) const {
  return detail::Take(npulink_stream_write_value(handle(), word, value));
}

inline absl::Status Stream::AddValue(uint64_t* word, uint64_t value) const {
  return detail::Take(npulink_stream_add_value(handle(), word, value));
}

inline absl::Status Stream::WaitValue(const uint64_t* word, Comparison comparison, uint64_t value,
                                      std::chrono::milliseconds timeout) const {
  return detail::Take(npulink_stream_wait_value(handle(), word, static_cast<int>(comparison), value,
                                                timeout.count()));
}

inline absl::Status Stream::Pull(const Remote& remote, const Selection& remote_source,
                                 const Selection& local_destination,
                                 const TransferOptions& options) const {
  return detail::QueueTransfer(npulink_stream_pull, *this, remote, remote_source, local_destination,
                               options);
}

inline absl::Status Stream::Push(const Remote& remote, const Selection& local_source,
                                 const Selection& remote_destination,
                                 const TransferOptions& options) const {
  return detail::QueueTransfer(npulink_stream_push, *this, remote, local_source, remote_destination,
                               options);
}

inline absl::Status Stream::Signal(const Endpoint& endpoint, ChannelId channel,
                                   uint32_t index) const {
  return detail::Take(
      npulink_stream_signal(handle(), endpoint.handle(), static_cast<uint64_t>(channel), index));
}

inline absl::Status Stream::WaitSignal(const Endpoint& endpoint, ChannelId channel, uint32_t index,
                                       std::chrono::milliseconds timeout) const {
  return detail::Take(npulink_stream_wait_signal(
      handle(), endpoint.handle(), static_cast<uint64_t>(channel), index, timeout.count()));
}

inline absl::Status Stream::Record(const Event& event) const {
  return detail::Take(npulink_stream_record(handle(), event.handle()));
}

inline absl::Status Stream::Wait(const Event& event) const {
  return detail::Take(npulink_stream_wait(handle(), event.handle()));
}

inline absl::Status Stream::Call(std::function<absl::Status()> function) const {
  if (function == nullptr) return Defer(nullptr);
  return Defer([call = std::move(function)](const Resume& resume) mutable {
    // What the function holds is released before the stream goes on.
    absl::Status result = std::exchange(call, nullptr)();
    resume(std::move(result));
  });
}

inline absl::Status Stream::Defer(std::function<void(Resume)> function) const {
  using Function = decltype(function);
  if (function == nullptr)
    return detail::Take(npulink_stream_defer(handle(), nullptr, nullptr, nullptr));
  const auto run = [](void* data, npulink_resume* resume) noexcept {
    const std::shared_ptr<npulink_resume> held(resume, npulink_resume_release);
    (*static_cast<Function*>(data))([held](const absl::Status& result) {
      npulink_resume_finish(held.get(), detail::ToError(result).get());
    });
  };
  return detail::Take(npulink_stream_defer(handle(), run, new Function(std::move(function)),
                                           detail::Dispose<Function>));
}

inline absl::Status Stream::Synchronize(std::chrono::milliseconds timeout) const {
  return detail::Take(npulink_stream_synchronize(handle(), timeout.count()));
}

inline absl::StatusOr<bool> Stream::Query() const {
  return detail::Get<bool>(npulink_stream_query, handle());
}

inline absl::Status Stream::Abort() const { return detail::Take(npulink_stream_abort(handle())); }

}  // namespace npulink

#endif  // NPULINK_STREAM_H_
