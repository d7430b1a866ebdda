// Streams within one node: memory, host functions, limits, and a daemon that fails.

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <thread>
#include <vector>

#include "tests/integration/stream_rig.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;

bool AllAre(const uint8_t* bytes, size_t count, uint8_t value) {
  return std::all_of(bytes, bytes + count, [=](uint8_t byte) { return byte == value; });
}

TEST_CASE("Fills and copies of any size reach their bytes and no others") {
  const Rig rig;
  const size_t size = GENERATE(0, 1, 16 << 10, (16 << 10) + 1, (5 << 20) + 3);
  auto* const first = Zeros<uint8_t>(rig.session, size + 2);
  auto* const second = Zeros<uint8_t>(rig.session, size + 2);
  REQUIRE_OK(rig.stream.Fill(first + 1, 7, size));
  REQUIRE_OK(rig.stream.Copy(second + 1, first + 1, size));
  REQUIRE_OK(rig.stream.Fill(first + 1, 9, size));
  REQUIRE_OK(rig.stream.Synchronize(kPatience));
  CHECK(AllAre(first + 1, size, 9));
  CHECK(AllAre(second + 1, size, 7));
  CHECK((first[0] | first[size + 1] | second[0] | second[size + 1]) == 0);
}

TEST_CASE("A task whose memory was freed fails, though the address is in use again") {
  const Rig rig;
  constexpr size_t kSize = 64 << 10;
  auto* const kept = Zeros<uint8_t>(rig.session, kSize);
  auto* const freed = Zeros<uint8_t>(rig.session, kSize);
  std::memset(kept, 1, kSize);
  rig.gate.Hold(rig.stream);
  const int which = GENERATE(0, 1, 2, 3);
  if (which == 0) REQUIRE_OK(rig.stream.Fill(freed, 1, kSize));
  if (which == 1) REQUIRE_OK(rig.stream.Copy(freed, kept, kSize));
  if (which == 2) REQUIRE_OK(rig.stream.Copy(kept, freed, kSize));
  if (which == 3) REQUIRE_OK(rig.stream.AddValue(reinterpret_cast<uint64_t*>(freed), 1));
  const uint64_t allocation = Unwrap(rig.session.AllocationOf(freed + 1, kSize - 1));
  REQUIRE_OK(rig.session.Free(freed));
  REQUIRE(Zeros<uint8_t>(rig.session, kSize) == freed);
  CHECK(Unwrap(rig.session.AllocationOf(freed, 1)) > allocation);
  rig.gate.Open();

  const absl::Status status = rig.stream.Synchronize(kPatience);
  CHECK(FailedKind(status) == TaskFailure::Kind::kMemory);
  CHECK_THAT(status.ToString(), Catch::Contains("task 2 of stream 2") && Catch::Contains("freed"));
  CHECK(AllAre(freed, kSize, 0));
  CHECK(AllAre(kept, kSize, 1));
}

TEST_CASE("Freeing memory ends a wait on it") {
  const Rig rig;
  REQUIRE_OK(rig.stream.WaitValue(rig.word, Comparison::kEqual, 1));
  REQUIRE(rig.List().streams(1).depth() == 1);
  REQUIRE_OK(rig.session.Free(rig.word));
  const absl::Status status = rig.stream.Synchronize(kPatience);
  CHECK(absl::IsCancelled(status));
  CHECK(FailedKind(status) == TaskFailure::Kind::kWait);
}

TEST_CASE("After an abort or a free, running fills and copies write no further byte") {
  const Rig rig;
  const bool copies = GENERATE(false, true);
  const bool aborts = GENERATE(false, true);
  // A freed one comes back at the same address if it shares its segment with the rest.
  const size_t size = aborts ? 8 << 20 : 512 << 10;
  auto* const source = Zeros<uint8_t>(rig.session, size);
  std::memset(source, 1, size);
  auto* const target = Zeros<uint8_t>(rig.session, size);
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i < 200; ++i) {
      REQUIRE_OK(copies ? rig.stream.Copy(target, source, size) : rig.stream.Fill(target, 1, size));
    }
    REQUIRE(Eventually([&] { return std::atomic_ref(*target) == 1; }));
    REQUIRE_OK(aborts ? rig.stream.Abort() : rig.session.Free(target));
    if (!aborts) REQUIRE(Unwrap(rig.session.Allocate(0, size)) == target);
    std::memset(target, 0, size);
    REQUIRE(!absl::IsDeadlineExceeded(rig.stream.Synchronize(kPatience)));
    REQUIRE(AllAre(target, size, 0));
  }
}

TEST_CASE("A value wait ends by its comparison, or else by its time-out") {
  const Rig rig;
  struct Case {
    Comparison comparison;
    uint64_t value, unmet, met;
  };
  for (const Case& each : {Case{Comparison::kAtLeast, UINT64_MAX, UINT64_MAX - 1, 2},
                           Case{Comparison::kEqual, 5, 6, 5}, Case{Comparison::kAnd, 6, 9, 4},
                           Case{Comparison::kNor, ~uint64_t{3}, 3, 1}}) {
    *rig.word = each.unmet;
    REQUIRE_OK(rig.stream.WaitValue(rig.word, each.comparison, each.value, 5ms));
    const absl::Status late = rig.stream.Synchronize(kPatience);
    CHECK((absl::IsDeadlineExceeded(late) && FailedKind(late) == TaskFailure::Kind::kWait));
    REQUIRE_OK(rig.stream.WaitValue(rig.word, each.comparison, each.value));
    REQUIRE_OK(rig.context.default_stream().WriteValue(rig.word, each.met));
    CHECK_OK(rig.context.Synchronize(kPatience));
  }
}

TEST_CASE("Streams that one event releases run by priority") {
  const Rig rig;
  const Event go = rig.context.CreateEvent();
  rig.gate.Hold(rig.stream);
  REQUIRE_OK(rig.stream.Record(go));
  std::vector<Stream> streams;
  for (const int priority : {3, 7, 0, 5}) {
    const Stream& stream = streams.emplace_back(Unwrap(rig.context.CreateStream(priority)));
    REQUIRE_OK(stream.Wait(go));
    REQUIRE_OK(stream.WriteValue(rig.word, priority));
  }
  rig.List();
  rig.gate.Open();
  REQUIRE_OK(rig.context.Synchronize(kPatience));
  CHECK(*rig.word == 7);
}

TEST_CASE("A blocked host function holds up only its own stream, and outlasts an abort") {
  const Rig rig;
  std::promise<void> begun;
  std::promise<void> release;
  REQUIRE_OK(rig.stream.Call([&begun, released = release.get_future().share()] {
    begun.set_value();
    released.wait();
    return Fails();
  }));
  const auto token = std::make_shared<int>();
  REQUIRE_OK(rig.stream.Call([token] { return Fails(); }));
  begun.get_future().wait();
  REQUIRE_OK(rig.context.default_stream().Call([] { return absl::OkStatus(); }));
  REQUIRE_OK(rig.context.default_stream().Synchronize(kPatience));
  CHECK_FALSE(Unwrap(rig.stream.Query()));

  REQUIRE_OK(rig.stream.Abort());
  CHECK(Eventually([&] { return token.use_count() == 1; }));
  // The late result must not reach a task that has the same ticket.
  std::promise<Stream::Resume> handed;
  REQUIRE_OK(rig.stream.Defer([&](Stream::Resume resume) { handed.set_value(std::move(resume)); }));
  const Stream::Resume resume = handed.get_future().get();
  release.set_value();
  CHECK(absl::IsDeadlineExceeded(rig.stream.Synchronize(50ms)));
  resume(absl::OkStatus());
  CHECK_OK(rig.stream.Synchronize(kPatience));
}

TEST_CASE("A dropped resume fails its task, and the handler hears of it first") {
  const Rig rig;
  std::atomic<int> handled = 0;
  rig.context.OnFailure([&](const absl::Status&) {
    std::this_thread::sleep_for(20ms);
    ++handled;
  });
  REQUIRE_OK(rig.stream.Defer([](const Stream::Resume&) {}));
  CHECK(FailedKind(rig.stream.Synchronize(kPatience)) == TaskFailure::Kind::kHostFunction);
  CHECK(handled == 1);
}

TEST_CASE("A stream goes with its last handle, also when a host function holds that") {
  const Rig rig;
  {
    const Stream doomed = Unwrap(rig.context.CreateStream());
    const Stream kept = Unwrap(Context::Create(rig.session, 1)).default_stream();
    rig.gate.Hold(doomed);
    REQUIRE_OK(doomed.AddValue(rig.word, 10));
    rig.gate.Hold(kept);
    REQUIRE_OK(kept.AddValue(rig.word, 1));
    REQUIRE_OK(kept.Call([kept] { return absl::OkStatus(); }));
  }
  CHECK(rig.List().streams_size() == 3);
  rig.gate.Open();
  CHECK(Eventually([&] { return rig.List().streams_size() == 2; }));
  CHECK(*rig.word == 1);
}

TEST_CASE("2,000 blocked streams add no thread, and all run") {
  const Rig rig;
  // The threads of gRPC come and go.
  const auto own_threads = [](pid_t pid) {
    const std::string tasks = "/proc/" + std::to_string(pid) + "/task/";
    return std::ranges::count_if(ListFolder(tasks), [&](const std::string& task) {
      std::string name;
      std::getline(std::ifstream(tasks + task + "/comm"), name);
      return !name.empty() && name.find("grpc") == std::string::npos &&
             name.find("-execut") == std::string::npos;
    });
  };
  const auto in_daemon = own_threads(rig.daemon.pid());
  const auto in_client = own_threads(getpid());
  std::vector<Stream> streams;
  for (int i = 0; i < 2000; ++i) {
    rig.gate.Hold(streams.emplace_back(Unwrap(rig.context.CreateStream())));
    REQUIRE_OK(streams.back().AddValue(rig.word, 1));
  }
  REQUIRE(rig.List().streams(2001).depth() == 2);
  CHECK(own_threads(rig.daemon.pid()) <= in_daemon);
  CHECK(own_threads(getpid()) <= in_client);
  rig.gate.Open();
  REQUIRE_OK(rig.context.Synchronize(kPatience));
  CHECK(*rig.word == 2000);
}

TEST_CASE("Full streams wait for room, and leave some for the others") {
  const Rig rig;
  constexpr int kDepth = 8192;
  std::vector<Stream> full;
  for (int i = 0; i < 3; ++i) {
    rig.gate.Hold(full.emplace_back(Unwrap(rig.context.CreateStream())));
    absl::Status status;
    for (int task = 1; task < kDepth; ++task) status.Update(full.back().AddValue(rig.word, 1));
    REQUIRE_OK(status);
  }
  auto one_more = std::async(std::launch::async, [&] { return full[0].AddValue(rig.word, 1); });
  CHECK(one_more.wait_for(50ms) == std::future_status::timeout);
  for (int task = 0; task < 100; ++task) REQUIRE_OK(rig.stream.AddValue(rig.word, 1));
  REQUIRE_OK(rig.stream.Synchronize(kPatience));
  CHECK(*rig.word == 100);

  REQUIRE_OK(full[2].Abort());
  rig.gate.Open();
  REQUIRE_OK(one_more.get());
  REQUIRE_OK(rig.context.Synchronize(kPatience));
  CHECK(*rig.word == 100 + 2 * (kDepth - 1) + 1);
}

TEST_CASE("Threads share streams and lose no task") {
  const Rig rig;
  std::vector<std::future<absl::Status>> threads;
  for (const Stream& stream : {rig.stream, rig.stream, rig.context.default_stream()}) {
    threads.push_back(std::async(std::launch::async, [stream, &rig] {
      absl::Status status;
      for (int i = 0; i < 30'000; ++i) {
        status.Update(stream.AddValue(rig.word, 1));
        if (i % 100 == 0) status.Update(stream.Call([] { return absl::OkStatus(); }));
      }
      status.Update(stream.Synchronize(kPatience));
      return status;
    }));
  }
  for (auto& thread : threads) CHECK_OK(thread.get());
  CHECK(*rig.word == 90'000);
}

TEST_CASE("An abort that a frozen daemon does not answer withdraws what it can") {
  const Rig rig;
  const bool claimed = GENERATE(false, true);
  if (claimed) rig.gate.Hold(rig.stream);
  rig.List();
  rig.daemon.Freeze();
  REQUIRE_OK(rig.stream.AddValue(rig.word, 10));
  CHECK(absl::IsDeadlineExceeded(rig.stream.Synchronize(10ms)));
  CHECK(rig.stream.Abort().code() ==
        (claimed ? absl::StatusCode::kDataLoss : absl::StatusCode::kOk));
  rig.gate.Open();
  rig.daemon.Thaw();
  REQUIRE_OK(rig.stream.AddValue(rig.word, 1));
  REQUIRE_OK(rig.stream.Synchronize(kPatience));
  CHECK(*rig.word == 1);
}

TEST_CASE("A dead daemon ends every wait") {
  Rig rig;
  const Event event = rig.context.CreateEvent();
  const auto token = std::make_shared<int>();
  rig.gate.Hold(rig.stream);
  REQUIRE_OK(rig.stream.Record(event));
  REQUIRE_OK(rig.stream.Call([token] { return absl::OkStatus(); }));
  std::array waits = {
      std::async(std::launch::async, [&] { return rig.stream.Synchronize(kForever); }),
      std::async(std::launch::async, [&] { return rig.context.Synchronize(kForever); }),
      std::async(std::launch::async, [&] { return event.Synchronize(kForever); })};
  CHECK(waits[0].wait_for(20ms) == std::future_status::timeout);
  rig.daemon.Kill();
  for (auto& wait : waits) CHECK(absl::IsUnavailable(wait.get()));
  CHECK(absl::IsUnavailable(rig.stream.AddValue(rig.word, 1)));
  CHECK(Unwrap(rig.stream.Query()));
  CHECK_OK(rig.stream.Abort());
  CHECK(Eventually([&] { return token.use_count() == 1; }));
}

TEST_CASE("Wrong arguments and another session's objects are refused, and change nothing") {
  const Rig rig;
  const Party other(rig.daemon, {});
  const Event foreign = Unwrap(Context::Create(other.session, 0)).CreateEvent();
  auto* const bytes = Zeros<uint8_t>(rig.session, 32);
  for (const absl::Status& status :
       {Context::Create(rig.session, 99).status(), rig.context.CreateStream(8).status(),
        rig.context.CreateStream(-1).status(), rig.stream.SetFailureMode(FailureMode{2}),
        rig.stream.Fill(nullptr, 0, 1), rig.stream.Copy(bytes, nullptr, 1),
        rig.stream.Copy(bytes, bytes + 8, 9), rig.stream.AddValue(nullptr, 1),
        rig.stream.WriteValue(reinterpret_cast<uint64_t*>(bytes + 4), 1), rig.stream.Call(nullptr),
        rig.stream.WaitValue(rig.word, Comparison::kEqual, 1, -1ms), rig.stream.Synchronize(-1ms),
        rig.stream.Record(foreign), rig.stream.Wait(foreign),
        rig.stream.Signal(*other.endpoint, ChannelId{1}, 0)}) {
    CHECK(status.code() == absl::StatusCode::kInvalidArgument);
  }
  CHECK(rig.List().streams_size() == 3);
  CHECK_OK(rig.stream.Synchronize({}));
  CHECK_OK(rig.stream.SetFailureMode(FailureMode::kContinue));

  uint64_t on_stack = 0;
  for (uint64_t* const word : {Zeros(other.session), &on_stack}) {
    REQUIRE_OK(rig.stream.WriteValue(word, 1));
    CHECK(absl::IsOutOfRange(rig.stream.Synchronize(kPatience)));
    CHECK(*word == 0);
  }
}

}  // namespace
}  // namespace npulink::test
