// Decides when the tasks of one session's streams start, and what a failure does to the others.
// It touches no memory and no ring, and has no thread: a blocked stream is only a queue.

#ifndef NPULINK_DAEMON_STREAM_SCHEDULER_H_
#define NPULINK_DAEMON_STREAM_SCHEDULER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "daemon/tenant/account.h"
#include "driver/device.h"
#include "driver/runtime/executor.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

enum class FailureMode { kContinue, kStop };

struct FailedTask {
  uint32_t stream = 0;
  // Counts the stream's tasks from 1.
  uint64_t number = 0;
  ipc::TaskKind kind{};
  absl::Status cause;
};

struct StreamReport {
  uint32_t stream = 0;
  uint32_t context = 0;
  int device = 0;
  int priority = 0;
  FailureMode mode{};
  FailureMode effective_mode{};
  size_t depth = 0;
  bool stopped = false;
  // The task that stopped the context, or else the stream's last one that failed.
  std::optional<FailedTask> failure;
};

// The object lives on its executor, in a shared_ptr. A context has the id of its default stream.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  static constexpr size_t kMaxStreams = 16384;
  static constexpr int kLowestPriority = 7;
  // Copies and fills that run at once. More would only share the same workers, and leave nothing
  // for priorities to decide.
  static constexpr size_t kBulkSlots = 4;

  // None of these may call the scheduler back before it returns.
  class Runner {
   public:
    virtual ~Runner() = default;
    // The result is false if the client has withdrawn the task.
    virtual bool Begin(uint32_t ticket) = 0;
    // The result, if the task has ended already. Otherwise Finish is to give it.
    virtual std::optional<absl::Status> Start(const ipc::Task& task) = 0;
    // Finish still follows.
    virtual void Cancel(uint32_t ticket, const absl::Status& reason) = 0;
    // This is called once for each task.
    virtual void Report(uint32_t ticket, ipc::Verdict verdict, const absl::Status& cause) = 0;
    // Before anyone is told that the mode is set.
    virtual void RecordMode(uint32_t /*stream*/, uint32_t /*context*/, FailureMode /*mode*/) {}
  };

  // Streams count against `account`, if there is one.
  Scheduler(driver::Executor& executor, Runner& runner, std::shared_ptr<Account> account = nullptr)
      : executor_(executor), runner_(runner), account_(std::move(account)) {}

  absl::Status CreateContext(uint32_t id, int device, FailureMode mode = FailureMode::kContinue);
  absl::Status CreateStream(uint32_t id, uint32_t context, int priority);
  // A default stream takes its context along.
  void Destroy(uint32_t id);
  absl::Status SetFailureMode(uint32_t id, FailureMode mode);
  absl::StatusOr<StreamReport> Describe(uint32_t id) const;
  std::vector<StreamReport> DescribeAll() const;
  // The view of the back end that the stream's context has to itself, made from `back_end` on first
  // use. Null if there is no such stream.
  std::shared_ptr<driver::Device> DeviceOf(uint32_t stream, driver::Device& back_end) const;

  // No unreported task may have the same ticket.
  void Enqueue(const ipc::Task& task);
  // The result is false if it has started no such task.
  bool Finish(uint32_t ticket, const absl::Status& result);
  // Drops the queued tasks and cancels the running ones.
  void Abort(uint32_t id);
  // Aborts all of a context's streams, and forgets their failures.
  void Recover(uint32_t id);

 private:
  struct Stream;
  // Streams whose next task may start, by priority and then in turn.
  using Line = std::map<std::pair<int, uint64_t>, Stream*>;

  // This is one record of an event.
  struct Marker {
    // This is empty while the record is queued; false if it was dropped.
    std::optional<bool> reached;
    std::set<uint32_t> waiting_streams;
  };

  struct Queued {
    ipc::Task task;
    uint64_t number = 0;
    // This is the marker of a record, or the one that a wait is for.
    std::shared_ptr<Marker> marker;
  };

  struct Running {
    std::shared_ptr<Stream> stream;
    uint64_t number = 0;
    ipc::TaskKind kind{};
    // The channel of a chained transfer.
    std::optional<uint64_t> chain;
    bool cancelled = false;
  };

  struct Context {
    uint32_t id = 0;
    int device = 0;
    FailureMode mode = FailureMode::kContinue;
    std::optional<FailedTask> stopped_by;
    std::map<uint32_t, Stream*> streams;
    std::shared_ptr<driver::Device> view;
  };

  struct Stream : std::enable_shared_from_this<Stream> {
    uint32_t id = 0;
    int priority = 0;
    std::shared_ptr<Context> context;
    std::optional<FailureMode> mode;
    std::deque<Queued> queue;
    uint64_t tasks = 0;
    // The entries go by ticket. Several only if all of them allow overlap.
    std::set<uint32_t> running;
    bool overlapping = false;
    Line* line = nullptr;
    Line::iterator place;
    uint64_t failures = 0;
    std::optional<FailedTask> last_failure;
    // For each channel, this has the latest failure of a chained transfer, after the count of
    // `failures` with it.
    std::map<uint64_t, std::pair<uint64_t, absl::Status>> broken_chains;
    Charge charge;
  };

  absl::Status Add(uint32_t id, std::shared_ptr<Context> context, int priority);
  absl::StatusOr<Stream*> Find(uint32_t id) const;
  std::shared_ptr<Marker> MarkerFor(const ipc::Task& task);

  // Puts the stream in line if its next task may start.
  void Consider(Stream& stream);
  static void LeaveLine(Stream& stream);
  Stream* NextInLine();
  void DispatchSoon();
  void Dispatch();
  void StartNext(Stream& stream);
  std::optional<absl::Status> Run(Stream& stream, const Queued& next);
  void Conclude(Stream& stream, uint32_t ticket, std::optional<uint64_t> chain, FailedTask outcome);

  void Resolve(Marker& marker, bool reached);
  void Drop(const Queued& queued);
  void Clear(Stream& stream, bool spare_bulk);

  driver::Executor& executor_;
  Runner& runner_;
  const std::shared_ptr<Account> account_;
  absl::flat_hash_map<uint32_t, std::shared_ptr<Stream>> streams_;
  // The entries go by ticket. A marker stays until its ticket serves another record, since a wait
  // for it may still be on its way.
  absl::flat_hash_map<uint32_t, std::shared_ptr<Marker>> markers_;
  absl::flat_hash_map<uint32_t, Running> running_;
  // The first is for copies and fills, which need a slot.
  Line bulk_line_;
  Line light_line_;
  size_t running_bulk_ = 0;
  uint64_t turns_ = 0;
  bool dispatch_posted_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STREAM_SCHEDULER_H_
