// HIXL's connections: by hand, automatic and in the background.

#include <chrono>
#include <thread>

#include "npulink/v1/operator.pb.h"
#include "tests/conformance/hixl_node.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Phase = hixl::AsyncConnectStatus;

Phase PhaseOf(const AscendString& name) {
  Phase phase = Phase::DISCONNECTING;
  Here().engine.GetAsyncConnectStatus(name, phase);
  return phase;
}

bool Reaches(Party& party, AscendString HixlNode::*name, Phase phase) {
  return Eventually([&] { return IN(party, PhaseOf(Here().*name) == phase).code == 1; });
}

// Puts the map's values in `rets`.
Status ListPhases(App& app) {
  std::map<AscendString, Phase> phases = {{"stale", Phase::CONNECTED}};
  const Status status = Here().engine.GetAsyncConnectStatus(phases);
  for (const auto& [name, phase] : phases) app.rets.push_back(static_cast<Status>(phase));
  return status;
}

bool HasNoLinks(HixlNodes& nodes) {
  return Eventually([&] {
    return nodes.a_daemon().Links().links_size() + nodes.b_daemon().Links().links_size() == 0;
  });
}

TEST_CASE("4: An engine without a port is only a client") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kNamed);
  IN(nodes.a, Here().name = "127.0.0.1", 0);
  nodes.Start(nodes.a);
  nodes.Start(nodes.b);
  CHECK(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CHECK(nodes.Reads(nodes.a));
  CHECK(IN(nodes.b, Here().Connect()) == hixl::FAILED);
  CHECK(IN(nodes.b, Here().engine.Connect("127.0.0.1")) == Error{hixl::PARAM_INVALID, "a port"});
}

TEST_CASE("9, 10: Without a connection nothing is sent") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kStarted);
  Party& a = nodes.a;
  CHECK(IN(a, Here().engine.Connect(Here().closed, kAmpleMs)) == Error{hixl::FAILED, ":16999"});
  CHECK(IN(a, Here().engine.Connect("host:1")) == hixl::PARAM_INVALID);
  const Error not_connected{hixl::NOT_CONNECTED, "call Connect first"};
  CHECK(IN(a, Here().Move(hixl::READ)) == not_connected);
  CHECK(IN(a, Here().StartMove(hixl::WRITE)) == not_connected);
  CHECK(IN(a, Here().engine.SendNotify(Here().peer, {"a", "b"})) == not_connected);
  CHECK(IN(a, Here().Disconnect()) == not_connected);
}

TEST_CASE("11, 12, 21: A connection is one-way, and is made and ended once") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  CHECK(IN(nodes.a, Here().Connect()) == hixl::ALREADY_CONNECTED);
  CHECK(nodes.Reads(nodes.a));
  CHECK(IN(nodes.b, Here().Move(hixl::READ)) == hixl::NOT_CONNECTED);
  CHECK(IN(nodes.b, Here().Disconnect()) == hixl::NOT_CONNECTED);

  CHECK(IN(nodes.b, Here().Connect()) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Disconnect()) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Disconnect()) == hixl::NOT_CONNECTED);
  CHECK(IN(nodes.a, Here().Move(hixl::READ)) == hixl::NOT_CONNECTED);
  CHECK(nodes.Reads(nodes.b));

  IN(nodes.b, Here().engine.Finalize(), 0);
  CHECK(HasNoLinks(nodes));
}

TEST_CASE("Two names of one engine are two connections") {
  HixlNodes nodes({}, HixlNodes::kConnected);
  CHECK(IN(nodes.a, Here().engine.Connect("127.0.0.1:016001", kAmpleMs)) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().engine.Disconnect("127.0.0.1:016001", kAmpleMs)) == hixl::SUCCESS);
  CHECK(nodes.Reads(nodes.a));
}

TEST_CASE("22: A killed peer can be connected to again") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  nodes.b.Kill();
  REQUIRE(Eventually([&] { return IN(nodes.a, Here().Move(hixl::READ)) == hixl::FAILED; }));
  if (GENERATE(true, false)) CHECK(IN(nodes.a, Here().Disconnect()) == hixl::SUCCESS);
  nodes.Restart(nodes.b);
  CHECK(IN(nodes.a, Here().Move(hixl::READ)).code != hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CHECK(nodes.Reads(nodes.a));
  CHECK(IN(nodes.a, Here().Disconnect()) == hixl::SUCCESS);
  CHECK(HasNoLinks(nodes));
}

TEST_CASE("A silent peer holds no call beyond its time-out") {
  HixlNodes nodes({Topology::kTwoDaemons}, HixlNodes::kConnected);
  nodes.b_daemon().Freeze();
  CHECK(IN(nodes.a, Here().Move(hixl::READ, kWholeBuffer, 100)) == hixl::TIMEOUT);
  CHECK(IN(nodes.a, Here().engine.SendNotify(Here().peer, {"a", "b"}, 100)) == hixl::TIMEOUT);
  CHECK(IN(nodes.a, Here().Disconnect(100)) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Connect(100)) == hixl::TIMEOUT);
  nodes.b_daemon().Thaw();
  CHECK(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CHECK(nodes.Reads(nodes.a));
}

TEST_CASE("23, 24: AutoConnect connects for a transfer, and again after a failure") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kNamed);
  nodes.Start(nodes.a, hixl::OPTION_AUTO_CONNECT, "1");
  nodes.Start(nodes.b);
  Party& a = nodes.a;
  CHECK(IN(a, Here().engine.SendNotify(Here().peer, {"a", "b"})) == hixl::NOT_CONNECTED);
  CHECK(nodes.Reads(a));
  CHECK(IN(a, Here().Connect()) == hixl::ALREADY_CONNECTED);

  nodes.b.Kill();
  REQUIRE(Eventually([&] { return IN(a, Here().Move(hixl::READ)) == hixl::FAILED; }));
  CHECK(IN(a, Here().Move(hixl::READ)) == hixl::FAILED);
  nodes.Restart(nodes.b);
  CHECK(nodes.Reads(a));

  REQUIRE(IN(a, Here().StartMove(hixl::READ, {{0, kHixlBytes, 1}})) == hixl::SUCCESS);
  CHECK(IN(a, Here().Finish(app)).rets == RetsOf(hixl::TransferStatus::FAILED));
  CHECK(IN(a, Here().Disconnect()) == hixl::NOT_CONNECTED);
  CHECK(HasNoLinks(nodes));
  REQUIRE(IN(a, Here().StartMove(hixl::READ)) == hixl::SUCCESS);
  CHECK(IN(a, Here().Finish(app)).rets == RetsOf(hixl::TransferStatus::COMPLETED));
}

TEST_CASE("A channel pool connects on demand, also to a peer that restarted in a pause") {
  HixlNodes nodes({Topology::kTwoDaemons}, HixlNodes::kNamed);
  nodes.Start(nodes.a, hixl::OPTION_GLOBAL_RESOURCE_CONFIG,
              R"({"channel_pool.low_waterline": 0.2, "channel_pool.high_waterline": 0.8})");
  nodes.Start(nodes.b);
  CHECK(nodes.Reads(nodes.a));
  nodes.Restart(nodes.b);
  std::this_thread::sleep_for(std::chrono::seconds(1));
  CHECK(nodes.Reads(nodes.a));
}

TEST_CASE("25, 26: Connects and disconnects run in the background") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kStarted);
  Party& a = nodes.a;
  CHECK(IN(a, Here().engine.ConnectAsync(Here().closed, kAmpleMs)) == hixl::SUCCESS);
  CHECK(Reaches(a, &HixlNode::closed, Phase::CONNECT_FAILED));
  for (int repeat = 0; repeat < 2; ++repeat) {
    CHECK(IN(a, Here().engine.ConnectAsync(Here().peer, kAmpleMs)) == hixl::SUCCESS);
    CHECK(Reaches(a, &HixlNode::peer, Phase::CONNECTED));
  }
  CHECK(nodes.Reads(a));
  CHECK(IN(a, ListPhases(app)).rets == RetsOf(Phase::CONNECTED, Phase::CONNECT_FAILED));

  CHECK(IN(a, Here().engine.DisconnectAsync(Here().peer, kAmpleMs)) == hixl::SUCCESS);
  CHECK(Reaches(a, &HixlNode::peer, Phase::NOT_CONNECT));
  CHECK(IN(a, ListPhases(app)).rets == RetsOf(Phase::CONNECT_FAILED));
  CHECK(IN(a, Here().Move(hixl::READ)) == hixl::NOT_CONNECTED);
}

TEST_CASE("27: A name's tasks wait their turn, in a queue with a limit") {
  HixlNodes nodes({Topology::kTwoDaemons}, HixlNodes::kNamed);
  nodes.Start(nodes.a, hixl::OPTION_GLOBAL_RESOURCE_CONFIG,
              R"({"connect_pool.task_queue_capacity": 2})");
  nodes.Start(nodes.b);
  Party& a = nodes.a;
  nodes.b_daemon().Freeze();
  REQUIRE(IN(a, Here().engine.ConnectAsync(Here().peer, kAmpleMs)) == hixl::SUCCESS);
  REQUIRE(Reaches(a, &HixlNode::peer, Phase::CONNECTING));
  REQUIRE(IN(a, Here().engine.DisconnectAsync(Here().peer, kAmpleMs)) == hixl::SUCCESS);

  // Another name goes past.
  REQUIRE(IN(a, Here().engine.ConnectAsync(Here().name, kAmpleMs)) == hixl::SUCCESS);
  REQUIRE(Reaches(a, &HixlNode::name, Phase::CONNECTED));
  CHECK(Reaches(a, &HixlNode::peer, Phase::DISCONNECT_PENDING));

  REQUIRE(IN(a, Here().engine.ConnectAsync(Here().peer, kAmpleMs)) == hixl::SUCCESS);
  CHECK(IN(a, Here().engine.ConnectAsync(Here().closed)) ==
        Error{hixl::RESOURCE_EXHAUSTED, "task_queue_capacity"});
  CHECK(Reaches(a, &HixlNode::peer, Phase::CONNECT_PENDING));
  nodes.b_daemon().Thaw();
  CHECK(Reaches(a, &HixlNode::peer, Phase::CONNECTED));
  CHECK(nodes.Reads(a));
}

TEST_CASE("31: An engine may connect to itself") {
  HixlNodes nodes({}, HixlNodes::kStarted);
  std::string expected = HixlNodes::BytesOf(nodes.a);
  expected.replace(0, 64, expected.substr(64, 64));
  IN(nodes.a, Here().peer = Here().name, Here().peer_buffer = Here().buffer, 0);
  CHECK(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Move(hixl::READ, {{0, 64, 64}})) == hixl::SUCCESS);
  CHECK(HixlNodes::BytesOf(nodes.a) == expected);
}

}  // namespace
}  // namespace npulink::test
