// Random programs of streams, events, failures and modes, on a real daemon and on a model.

#include <algorithm>
#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_model.h"
#include "tests/integration/stream_rig.h"

namespace npulink::test {
namespace {

using Model = StreamModel;

class RandomProgram {
 public:
  RandomProgram(const Daemon& daemon, uint64_t seed)
      : random_(seed),
        control_(Unwrap(internal::Control::Connect(daemon.socket()))),
        session_(Unwrap(Session::Attach(daemon.socket()))) {
    for (int i = 0; i < Model::kStreams; ++i) {
      if (i < Model::kContexts) contexts_.push_back(Unwrap(Context::Create(session_, i)));
      const Context& context = contexts_[Model::ContextOf(i)];
      streams_.push_back(i < Model::kContexts ? context.default_stream()
                                              : Unwrap(context.CreateStream(Below(8))));
      gates_.emplace_back(session_);
      words_.push_back(Zeros(session_, kFillWords));
      copies_.push_back(Zeros(session_));
    }
    for (int i = 0; i < Model::kEvents; ++i) {
      events_.push_back(contexts_[Model::ContextOf(i)].CreateEvent());
    }
    for (const Context& context : contexts_) {
      context.OnFailure([handled = handled_](const absl::Status& failure) {
        const std::lock_guard lock(handled->mutex);
        handled->failures.push_back(failure);
      });
    }
    REQUIRE_OK(session_.Free(freed_));
  }

  void Step() {
    const int stream = Below(Model::kStreams);
    const int choice = Below(100);
    if (choice < 68) {
      Queue(stream);
    } else if (choice < 80) {
      if (Try([&](Model& model) { ++model.streams[stream].gate_openings; })) gates_[stream].Open();
    } else if (choice < 82) {
      SetMode(stream, Below(2) == 0);
    } else if (choice < 85) {
      if (Try([&](Model& model) { model.Abort(stream); })) REQUIRE_OK(streams_[stream].Abort());
    } else if (choice < 86 || (choice < 92 && ContextOf(stream).stopped_by)) {
      if (Try([&](Model& model) { model.Recover(Model::ContextOf(stream)); })) {
        REQUIRE_OK(streams_[stream].context().Recover());
      }
    } else {
      choice < 98 ? Synchronize(stream) : SynchronizeContext(Model::ContextOf(stream));
    }
    Compare();
  }

  // How often the program met what the test is about.
  int stops = 0;
  int failed_waits = 0;

 private:
  // Enough for a fill to go to the workers.
  static constexpr size_t kFillWords = 4096;

  struct Handled {
    std::mutex mutex;
    std::vector<absl::Status> failures;
  };

  int Below(int bound) { return static_cast<int>(random_() % bound); }
  Model::Context& ContextOf(int index) { return model_.contexts[Model::ContextOf(index)]; }

  // Changes the model, unless the outcome would depend on timing.
  template <typename Change>
  bool Try(Change change) {
    Model next = model_;
    change(next);
    if (!next.Settle()) return false;
    for (int i = 0; i < Model::kContexts; ++i) {
      if (next.contexts[i].stopped_by && !model_.contexts[i].stopped_by) ++stops;
    }
    model_ = std::move(next);
    return true;
  }

  std::optional<Model::Failure> FailureIn(const absl::Status& status) const {
    if (status.ok()) return std::nullopt;
    INFO(status);
    const TaskFailure failure = FailedTask(status).value_or(TaskFailure{});
    const auto stream = std::ranges::find(streams_, failure.stream, &Stream::id);
    REQUIRE(stream != streams_.end());
    return Model::Failure(stream - streams_.begin(), failure.task);
  }

  void Queue(int stream) {
    using enum Model::Kind;
    static constexpr std::array kKinds = {kAdd,     kAdd,     kWrite, kTriple, kFill,
                                          kCopy,    kGate,    kGate,  kRecord, kRecord,
                                          kBadCall, kBadFill, kWait,  kWait};
    const Model::Kind kind = kKinds[Below(kKinds.size())];
    const int value = Below(kind == kRecord || kind == kWait ? Model::kEvents : 256);
    if (ContextOf(stream).stopped_by) {
      REQUIRE(FailureIn(Submit(stream, kind, value)) == ContextOf(stream).stopped_by);
    } else if (kind == kWait && !model_.events[value]) {
      REQUIRE(absl::IsFailedPrecondition(Submit(stream, kind, value)));
    } else if (Try([&](Model& model) { model.Queue(stream, kind, value); })) {
      REQUIRE_OK(Submit(stream, kind, value));
    }
  }

  absl::Status Submit(int index, Model::Kind kind, int value) {
    const Stream& stream = streams_[index];
    uint64_t* const word = words_[index];
    switch (kind) {
      case Model::Kind::kAdd:
        return stream.AddValue(word, value);
      case Model::Kind::kWrite:
        return stream.WriteValue(word, value);
      case Model::Kind::kTriple:
        return stream.Call([word] {
          *word *= 3;
          return absl::OkStatus();
        });
      case Model::Kind::kFill:
        return stream.Fill(word, value, sizeof(uint64_t) * (value % 2 == 0 ? 1 : kFillWords));
      case Model::Kind::kCopy:
        return stream.Copy(copies_[index], word, sizeof(uint64_t));
      case Model::Kind::kBadCall:
        return stream.Call(Fails);
      case Model::Kind::kBadFill:
        return stream.Fill(freed_, 1, 1);
      case Model::Kind::kGate:
        return gates_[index].TryHold(stream);
      case Model::Kind::kRecord:
        return stream.Record(events_[value]);
      case Model::Kind::kWait:
        break;
    }
    return stream.Wait(events_[value]);
  }

  void SetMode(int stream, bool stop) {
    const absl::Status status =
        streams_[stream].SetFailureMode(stop ? FailureMode::kStop : FailureMode::kContinue);
    std::optional<bool>& mode = model_.streams[stream].stop_mode;
    REQUIRE(status.code() == (mode ? absl::StatusCode::kAlreadyExists : absl::StatusCode::kOk));
    if (!mode) mode = stop;
    ContextOf(stream).stop_mode |= *mode;
  }

  void Synchronize(int index) {
    Model::Stream& stream = model_.streams[index];
    if (!stream.queue.empty()) {
      REQUIRE(absl::IsDeadlineExceeded(streams_[index].Synchronize({})));
      return;
    }
    const auto stop = ContextOf(index).stopped_by;
    REQUIRE(FailureIn(streams_[index].Synchronize(kPatience)) ==
            (stop ? stop : std::exchange(stream.unreported, {})));
  }

  void SynchronizeContext(int context) {
    for (int i = context; i < Model::kStreams; i += Model::kContexts) {
      if (model_.streams[i].queue.empty()) continue;
      REQUIRE(absl::IsDeadlineExceeded(contexts_[context].Synchronize({})));
      return;
    }
    std::optional<Model::Failure> first = model_.contexts[context].stopped_by;
    for (int i = context; i < Model::kStreams; i += Model::kContexts) {
      const auto failure = std::exchange(model_.streams[i].unreported, {});
      if (!first) first = failure;
    }
    REQUIRE(FailureIn(contexts_[context].Synchronize(kPatience)) == first);
  }

  void Compare() {
    std::vector<size_t> expected;
    expected.reserve(Model::kStreams);
    for (const Model::Stream& stream : model_.streams) expected.push_back(stream.queue.size());
    v1::ListStreamsResponse list;
    std::vector<size_t> depths;
    const auto has_settled = [&] {
      list = ListStreams(*control_);
      depths.clear();
      for (const v1::StreamInfo& info : list.streams()) depths.push_back(info.depth());
      return depths == expected;
    };
    if (!has_settled() && !Eventually(has_settled)) REQUIRE(depths == expected);
    CompareHandled();
    for (int i = 0; i < Model::kStreams; ++i) CompareStream(i, list.streams(i));
    for (int i = 0; i < Model::kEvents; ++i) CompareEvent(i);
  }

  void CompareHandled() {
    std::multiset<Model::Failure> expected;
    for (const auto& context : model_.contexts) {
      expected.insert(context.failures.begin(), context.failures.end());
    }
    std::vector<absl::Status> failures;
    REQUIRE(Eventually([&] {
      const std::lock_guard lock(handled_->mutex);
      failures = handled_->failures;
      return failures.size() >= expected.size();
    }));
    std::multiset<Model::Failure> seen;
    failed_waits = 0;
    for (const absl::Status& failure : failures) {
      seen.insert(FailureIn(failure).value_or(Model::Failure()));
      if (absl::IsCancelled(failure)) ++failed_waits;
    }
    REQUIRE(seen == expected);
  }

  void CompareStream(int index, const v1::StreamInfo& info) {
    CAPTURE(index);
    const Model::Stream& stream = model_.streams[index];
    const Model::Context& context = ContextOf(index);
    REQUIRE(*words_[index] == stream.word);
    REQUIRE(*copies_[index] == stream.copy);
    REQUIRE((info.mode() == v1::STOP_ON_FAILURE) == stream.stop_mode.value_or(false));
    REQUIRE((info.effective_mode() == v1::STOP_ON_FAILURE) == context.stop_mode);
    REQUIRE(info.stopped() == context.stopped_by.has_value());
    if (context.stopped_by) {
      REQUIRE(FailureIn(streams_[index].Synchronize(kPatience)) == context.stopped_by);
      REQUIRE(FailureIn(streams_[index].Query().status()) == context.stopped_by);
    } else {
      REQUIRE(Unwrap(streams_[index].Query()) == stream.queue.empty());
    }
  }

  void CompareEvent(int event) {
    CAPTURE(event);
    const auto time = events_[event].Query();
    const std::optional<uint64_t> latest = model_.events[event];
    if (ContextOf(event).stopped_by) {
      REQUIRE(FailureIn(time.status()) == ContextOf(event).stopped_by);
    } else if (!latest) {
      REQUIRE(absl::IsFailedPrecondition(time.status()));
    } else if (model_.records[*latest] == false) {
      REQUIRE(absl::IsCancelled(time.status()));
    } else {
      REQUIRE(Unwrap(time).has_value() == model_.records[*latest].has_value());
    }
    const bool pending = time.ok() && !time->has_value();
    REQUIRE(events_[event].Synchronize({}).code() ==
            (pending ? absl::StatusCode::kDeadlineExceeded : time.status().code()));
  }

  std::mt19937_64 random_;
  Model model_;
  std::unique_ptr<internal::Control> control_;
  Session session_;
  std::vector<Context> contexts_;
  std::vector<Stream> streams_;
  std::vector<Event> events_;
  std::vector<Gate> gates_;
  std::vector<uint64_t*> words_;
  std::vector<uint64_t*> copies_;
  uint64_t* freed_ = Zeros(session_);
  std::shared_ptr<Handled> handled_ = std::make_shared<Handled>();
};

TEST_CASE("Random programs of streams, events, failures and modes do what the model does") {
  const Cluster cluster({.nodes = 1});
  int stops = 0;
  int failed_waits = 0;
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    RandomProgram program(cluster[0], seed);
    for (int step = 0; step < 150; ++step) {
      CAPTURE(seed, step);
      program.Step();
    }
    stops += program.stops;
    failed_waits += program.failed_waits;
  }
  CHECK(stops >= 20);
  CHECK(failed_waits >= 10);
}

}  // namespace
}  // namespace npulink::test
