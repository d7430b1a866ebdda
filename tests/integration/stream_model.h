// What streams should do, as plainly as it can be said. Each stream works on a word of its own.

#ifndef NPULINK_TESTS_INTEGRATION_STREAM_MODEL_H_
#define NPULINK_TESTS_INTEGRATION_STREAM_MODEL_H_

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace npulink::test {

struct StreamModel {
  static constexpr int kContexts = 2;
  static constexpr int kStreams = 6;
  static constexpr int kEvents = 3;

  enum class Kind {
    kAdd,
    kWrite,
    kTriple,
    kFill,
    kCopy,
    kBadCall,
    kBadFill,
    kGate,
    kRecord,
    kWait
  };

  struct Task {
    Kind kind{};
    // An operand, or an index into `records`.
    uint64_t value = 0;
    uint64_t number = 0;
  };
  // A stream, and the number of its task.
  using Failure = std::pair<int, uint64_t>;

  struct Stream {
    std::deque<Task> queue;
    uint64_t tasks = 0;
    uint64_t word = 0;
    // The word as it was at the last copy.
    uint64_t copy = 0;
    uint64_t gate_openings = 0;
    std::optional<bool> stop_mode;
    std::optional<Failure> unreported;
  };
  struct Context {
    bool stop_mode = false;
    std::optional<Failure> stopped_by;
    std::set<Failure> failures;
  };

  static int ContextOf(int stream_or_event) { return stream_or_event % kContexts; }

  // For a kRecord or a kWait, `value` is the event.
  void Queue(int stream, Kind kind, uint64_t value) {
    if (kind == Kind::kRecord) {
      events[value] = records.size();
      records.emplace_back();
    }
    if (kind == Kind::kRecord || kind == Kind::kWait) value = events[value].value_or(0);
    if (kind == Kind::kGate) value = streams[stream].gate_openings + 1;
    streams[stream].queue.push_back({kind, value, ++streams[stream].tasks});
  }

  void Abort(int stream) {
    for (const Task& task : std::exchange(streams[stream].queue, {})) {
      if (task.kind == Kind::kRecord) records[task.value] = false;
    }
  }

  void Recover(int context) {
    contexts[context].stopped_by.reset();
    for (int stream = context; stream < kStreams; stream += kContexts) {
      Abort(stream);
      streams[stream].unreported.reset();
    }
  }

  // Runs all that can run. False if the outcome may depend on timing, since a stop races with
  // another stream.
  bool Settle() {
    std::set<int> moved;
    while (true) {
      std::vector<int> stopping;
      int other = -1;
      for (int stream = 0; stream < kStreams; ++stream) {
        if (!CanRun(stream)) continue;
        if (WouldFail(stream) && contexts[ContextOf(stream)].stop_mode) {
          stopping.push_back(stream);
        } else {
          other = stream;
        }
      }
      if (other < 0 && stopping.size() != 1) return stopping.empty();
      const int next = other >= 0 ? other : stopping.front();
      for (const int earlier : moved) {
        if (other < 0 && earlier != next && ContextOf(earlier) == ContextOf(next)) return false;
      }
      moved.insert(next);
      RunNext(next);
    }
  }

  std::array<Stream, kStreams> streams;
  std::array<Context, kContexts> contexts;
  // The latest record of each.
  std::array<std::optional<uint64_t>, kEvents> events;
  // Empty while queued; then whether it was reached.
  std::vector<std::optional<bool>> records;

 private:
  bool CanRun(int stream) const {
    if (streams[stream].queue.empty()) return false;
    const Task& task = streams[stream].queue.front();
    if (task.kind == Kind::kGate) return streams[stream].gate_openings >= task.value;
    return task.kind != Kind::kWait || records[task.value].has_value();
  }

  bool WouldFail(int stream) const {
    const Task& task = streams[stream].queue.front();
    return task.kind == Kind::kBadCall || task.kind == Kind::kBadFill ||
           (task.kind == Kind::kWait && records[task.value] == false);
  }

  void RunNext(int index) {
    Stream& stream = streams[index];
    const bool fails = WouldFail(index);
    const Task task = stream.queue.front();
    stream.queue.pop_front();
    if (task.kind == Kind::kAdd) stream.word += task.value;
    if (task.kind == Kind::kWrite) stream.word = task.value;
    if (task.kind == Kind::kTriple) stream.word *= 3;
    if (task.kind == Kind::kFill) stream.word = task.value * 0x0101010101010101;
    if (task.kind == Kind::kCopy) stream.copy = stream.word;
    if (task.kind == Kind::kRecord) records[task.value] = true;
    if (!fails) return;

    Context& context = contexts[ContextOf(index)];
    context.failures.emplace(index, task.number);
    (context.stop_mode ? context.stopped_by : stream.unreported) = Failure(index, task.number);
    if (!context.stop_mode) return;
    for (int each = ContextOf(index); each < kStreams; each += kContexts) Abort(each);
  }
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_STREAM_MODEL_H_
