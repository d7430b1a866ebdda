// Keyed channels of the native API: how their ends meet, fail and are seen by an operator.

#include <future>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/native_pair.h"

namespace npulink::test {
namespace {

using namespace std::chrono_literals;
using Catch::Matchers::Contains;
using Ids = std::vector<ChannelId>;
using Statuses = std::vector<ChannelStatus>;

// An end on node 0 that dials, and one that waits on the last node.
struct Ends {
  explicit Ends(Lane lane)
      : cluster({.nodes = lane == Lane::kTcp ? 2 : 1}), last(lane == Lane::kTcp) {}

  Ids Dial(const std::vector<std::string>& keys,
           std::chrono::milliseconds timeout = kPatience) const {
    return Open(caller, keys, {.remote_ip = Cluster::Ip(last), .dials = true}, timeout);
  }
  Ids Expect(const std::vector<std::string>& keys, uint32_t signals = 0) const {
    return Open(*callee, keys, {.remote_ip = Cluster::Ip(0), .signals = signals}, kPatience);
  }
  static Ids Open(const Party& party, const std::vector<std::string>& keys,
                  const ChannelOptions& common, std::chrono::milliseconds timeout) {
    std::vector<ChannelOptions> options(keys.size(), common);
    for (size_t i = 0; i < keys.size(); ++i) options[i].key = keys[i];
    return Unwrap(party.endpoint->OpenChannels(options, timeout));
  }

  Cluster cluster;
  int last;
  Party caller{cluster[0], {}};
  std::optional<Party> callee{std::in_place, cluster[last], EndpointOptions{.device = 1}};
};

Statuses Settled(const Party& party, const Ids& ids) {
  return Unwrap(party.session.AwaitChannels(ids, kPatience));
}

Statuses Now(const Party& party, const Ids& ids) {
  return Unwrap(party.session.AwaitChannels(ids, 0ms));
}

const Statuses kOneReady = {ChannelStatus::kReady};
const Statuses kOneConnecting = {ChannelStatus::kConnecting};
const Statuses kOneFailed = {ChannelStatus::kFailed};

Finished Npulink(const Daemon& daemon, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), ProgramPath("npulink"));
  return Run(arguments, daemon.ClientEnvironment(), kPatience);
}

TEST_CASE("Ends meet by their key, whichever comes first") {
  Ends ends(GENERATE(from_range(kLanes)));
  const Ids early_callers = ends.Dial({"a", "lonely"});
  const Ids callees = ends.Expect({"b", "a", "twice", "twice"});
  const Ids late_callers = ends.Dial({"twice", "b", "twice"});

  CHECK(Settled(*ends.callee, callees) == Statuses(4, ChannelStatus::kReady));
  CHECK(Settled(ends.caller, late_callers) == Statuses(3, ChannelStatus::kReady));
  CHECK(Unwrap(ends.caller.session.AwaitChannels(early_callers, 100ms)) ==
        Statuses{ChannelStatus::kReady, ChannelStatus::kConnecting});

  // Closing an end shows which other end it had.
  REQUIRE_OK(ends.caller.session.CloseChannels({late_callers[0]}));
  REQUIRE(Eventually([&] { return Now(*ends.callee, {callees[2]}) == kOneFailed; }));
  CHECK(Now(*ends.callee, {callees[0], callees[1], callees[3]}) ==
        Statuses(3, ChannelStatus::kReady));
}

TEST_CASE("A wait for channels ends as soon as the other ends have come") {
  Ends ends(GENERATE(from_range(kLanes)));
  const Ids callers = ends.Dial({"a", "b"});
  auto waiting = std::async(std::launch::async,
                            [&] { return ends.caller.session.AwaitChannels(callers, 1h); });
  ends.Expect({"b"});
  CHECK(waiting.wait_for(100ms) == std::future_status::timeout);
  ends.Expect({"a"});
  CHECK(Unwrap(waiting.get()) == Statuses(2, ChannelStatus::kReady));
}

TEST_CASE("An end that gave up is not joined later") {
  Ends ends(GENERATE(from_range(kLanes)));
  const Ids expired = ends.Dial({"key"}, 50ms);
  CHECK(Settled(ends.caller, expired) == Statuses{ChannelStatus::kTimedOut});
  REQUIRE_OK(ends.caller.session.CloseChannels(ends.Dial({"key"})));
  // Once this has met, the other daemon has heard all that came before it.
  const Ids marker = ends.Dial({"marker"});
  REQUIRE(Settled(*ends.callee, ends.Expect({"marker"})) == kOneReady);

  const Ids callee = ends.Expect({"key"});
  CHECK(Now(*ends.callee, callee) == kOneConnecting);
  CHECK(Settled(ends.caller, ends.Dial({"key"})) == kOneReady);
  CHECK(Now(ends.caller, expired) == Statuses{ChannelStatus::kTimedOut});
}

TEST_CASE("Ends that disagree about their signals both fail") {
  Ends ends(GENERATE(from_range(kLanes)));
  const Ids caller = ends.Dial({"key"});
  CHECK(Settled(*ends.callee, ends.Expect({"key"}, 2)) == kOneFailed);
  CHECK(Settled(ends.caller, caller) == kOneFailed);
  CHECK_THAT(Npulink(ends.cluster[0], {"channels"}).out, Contains("must agree"));
}

TEST_CASE("A ready channel fails when the other process or its daemon goes") {
  Ends ends(Lane::kTcp);
  const Ids caller = ends.Dial({"key"});
  ends.Expect({"key"});
  REQUIRE(Settled(ends.caller, caller) == kOneReady);
  GENERATE(true, false) ? ends.callee.reset() : ends.cluster[1].Kill();
  CHECK(Eventually([&] { return Now(ends.caller, caller) == kOneFailed; }));
}

TEST_CASE("An end waits for a daemon that has not started yet") {
  Ends ends(Lane::kTcp);
  ends.callee.reset();
  ends.cluster[1].Kill();
  const Ids caller = ends.Dial({"key"});
  REQUIRE(
      Eventually([&] { return ends.cluster[0].Log().find("cannot reach") != std::string::npos; }));
  CHECK(Now(ends.caller, caller) == kOneConnecting);

  ends.cluster[1].Restart();
  ends.callee.emplace(ends.cluster[1], EndpointOptions{});
  ends.Expect({"key"});
  CHECK(Settled(ends.caller, caller) == kOneReady);
}

TEST_CASE("Stale, forged and foreign channel ids are refused and change nothing") {
  Ends ends(Lane::kShm);
  const Ids stale = ends.Dial({"old"});
  REQUIRE_OK(ends.caller.session.CloseChannels(stale));
  const Ids live = ends.Dial({"key"});
  const Ids foreign = ends.Expect({"key"});
  REQUIRE(Settled(ends.caller, live) == kOneReady);

  const auto number = static_cast<uint64_t>(live[0]);
  for (const ChannelId bad : {stale[0], foreign[0], ChannelId{0}, ChannelId{number + 1},
                              ChannelId{number ^ uint64_t{1} << 63}, ChannelId{UINT64_MAX}}) {
    CHECK(absl::IsNotFound(ends.caller.session.AwaitChannels({live[0], bad}, 0ms).status()));
    CHECK_OK(ends.caller.session.CloseChannels({bad}));
  }
  CHECK(Now(ends.caller, live) == kOneReady);
  CHECK(Now(*ends.callee, foreign) == kOneReady);

  CHECK(Now(ends.caller, Ids(kMaxChannels, live[0])).size() == kMaxChannels);
  for (const size_t count : {size_t{0}, kMaxChannels + 1}) {
    CHECK(absl::IsInvalidArgument(
        ends.caller.session.AwaitChannels(Ids(count, live[0]), 0ms).status()));
  }
}

TEST_CASE("One bad entry opens none of the channels") {
  Ends ends(Lane::kShm);
  std::vector<ChannelOptions> options(5000, {.key = "key"});
  options.back() = GENERATE(ChannelOptions{.key = std::string(513, 'k')},
                            ChannelOptions{.remote_ip = "nowhere"});
  CHECK(absl::IsInvalidArgument(ends.caller.endpoint->OpenChannels(options, kPatience).status()));
  CHECK(Npulink(ends.cluster[0], {"channels", "--json"}).out == "[]\n");
}

TEST_CASE("npulink channels lists every channel, and shows keys as text") {
  Ends ends(Lane::kTcp);
  std::vector<std::string> keys = {"\x1b[2Jfirst"};
  while (keys.size() < 10'050) keys.push_back(absl::StrCat("key-", keys.size()));
  ends.Expect(keys);
  REQUIRE(Settled(ends.caller, ends.Dial(keys)) == Statuses(keys.size(), ChannelStatus::kReady));

  const std::string table = Npulink(ends.cluster[0], {"channels"}).out;
  CHECK_THAT(table.substr(0, 200),
             Contains("[2Jfirst") && Contains("TCP/tcp") && !Contains("\x1b"));
  CHECK(table.ends_with("9050 more; --json lists them all.\n"));
  const std::string json = Npulink(ends.cluster[0], {"channels", "--json"}).out;
  CHECK(static_cast<size_t>(std::ranges::count(json, '{')) == keys.size());
}

TEST_CASE("npulink channels --watch tells each change with its reason") {
  Ends ends(Lane::kTcp);
  const auto watch = [&] {
    auto process = std::make_unique<Process>(
        std::vector<std::string>{ProgramPath("npulink"), "channels", "--watch"},
        ends.cluster[0].ClientEnvironment());
    REQUIRE(Eventually([&] { return !process->Stderr().empty(); }));
    return process;
  };
  // A watcher that leaves disturbs nobody.
  watch().reset();
  const auto watcher = watch();
  const Ids caller = ends.Dial({"key"});
  ends.Expect({"key"});
  REQUIRE(Settled(ends.caller, caller) == kOneReady);
  ends.callee.reset();
  REQUIRE(Eventually([&] { return watcher->Stdout().find("faulted") != std::string::npos; }));
  CHECK_THAT(watcher->Stdout(), Contains("1 connecting (key)") && Contains("1 ready (key)") &&
                                    Contains("1 faulted (key): the other end has closed"));

  CHECK(ends.cluster[0].Stop() == 0);
  CHECK(watcher->Wait() == 1);
}

TEST_CASE("A faulted link still shows what it carried") {
  Pair pair(Lane::kTcp);
  REQUIRE_OK(
      pair.Pull(Buffer(pair.far, Memory::kShared, 1000), Buffer(pair.near, Memory::kShared, 1000)));
  pair.far.endpoint.reset();
  REQUIRE(Eventually([&] { return pair.cluster[0].Links().links(0).state() == v1::FAULTED; }));
  CHECK(pair.cluster[0].Links().links(0).bytes_received() == 1000);
  CHECK(pair.cluster[0].Status().peers(0).transport() == (OverRoce() ? "roce" : "tcp"));
}

}  // namespace
}  // namespace npulink::test
