// HIXL's transfers, requests and notifies.

#include <future>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/conformance/hixl_node.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Progress = hixl::TransferStatus;

const Pieces kScattered = {
    {7, 1000, 33}, {40, 1033, 100}, {3000, 0, 1}, {9, 9, 0}, {4000, 4000, 96}};

const Pieces kOverlapping = {{0, 100, 2000}, {500, 50, 3000}, {490, 3000, 20}, {0, 100, 7}};

// What `destination` holds once the pieces have moved.
std::string After(hixl::TransferOp operation, const Pieces& pieces, const std::string& source,
                  std::string destination) {
  for (const auto& [local, remote, length] : pieces) {
    const bool read = operation == hixl::READ;
    destination.replace(read ? local : remote, length, source, read ? remote : local, length);
  }
  return destination;
}

// Runs `move` in A, which must move kScattered and no other byte.
template <typename Move>
void CheckScattered(HixlNodes& nodes, hixl::TransferOp operation, Move move) {
  Party& source = operation == hixl::READ ? nodes.b : nodes.a;
  Party& destination = operation == hixl::READ ? nodes.a : nodes.b;
  const uint32_t seed = 100 + operation;
  IN(source, Here().Scramble(seed));
  const std::string sent = HixlNodes::BytesOf(source);
  const std::string expected = After(operation, kScattered, sent, HixlNodes::BytesOf(destination));
  CHECK(IN(nodes.a, move(app, operation)) == hixl::SUCCESS);
  CHECK(HixlNodes::BytesOf(destination) == expected);
  CHECK(HixlNodes::BytesOf(source) == sent);
}

void CheckScatteredBothWays(HixlNodes& nodes) {
  for (const hixl::TransferOp operation : {hixl::WRITE, hixl::READ}) {
    CheckScattered(nodes, operation,
                   [](App&, hixl::TransferOp way) { return Here().Move(way, kScattered); });
  }
}

// Puts each result's user data and status in `rets`.
Status Query(App& app, uint32_t most, bool skip_waiting = false) {
  std::vector<hixl::TransferResult> results(1);
  const Status status = Here().engine.GetTransferStatus({most, skip_waiting}, results);
  for (const hixl::TransferResult& result : results) {
    app.rets.push_back(reinterpret_cast<uintptr_t>(result.user_data));
    app.rets.push_back(static_cast<Status>(result.status));
  }
  return status;
}

Status Notify(const std::string& name, const std::string& message) {
  return Here().engine.SendNotify(
      Here().peer, {{name.data(), name.size()}, {message.data(), message.size()}}, kAmpleMs);
}

// As "name=message;" for each.
std::string NotifiesOf(Party& party) {
  const Outcome outcome = party.Run([](App& app) {
    std::vector<hixl::NotifyDesc> notifies = {{"stale", ""}};
    const Status status = Here().engine.GetNotifies(notifies);
    for (const auto& [name, message] : notifies) {
      absl::StrAppend(&app.output, absl::string_view(name.GetString(), name.GetLength()), "=",
                      absl::string_view(message.GetString(), message.GetLength()), ";");
    }
    return status;
  });
  REQUIRE(outcome == hixl::SUCCESS);
  return outcome.output;
}

TEST_CASE("13: Exactly the described bytes move") {
  HixlNodes nodes(GENERATE(from_range(kAllSettings)), HixlNodes::kConnected);
  CheckScatteredBothWays(nodes);
  CHECK(IN(nodes.a, Here().Move(hixl::READ, {{0, 0, 0}})) == hixl::SUCCESS);
}

TEST_CASE("Of pieces that overlap in their destination, the last wins") {
  HixlNodes nodes(GENERATE(from_range(kAllSettings)), HixlNodes::kConnected);
  const hixl::TransferOp way = GENERATE(hixl::READ, hixl::WRITE);
  Party& source = way == hixl::READ ? nodes.b : nodes.a;
  Party& destination = way == hixl::READ ? nodes.a : nodes.b;
  const std::string expected =
      After(way, kOverlapping, HixlNodes::BytesOf(source), HixlNodes::BytesOf(destination));
  CHECK(IN(nodes.a, Here().Move(way, kOverlapping)) == hixl::SUCCESS);
  CHECK(HixlNodes::BytesOf(destination) == expected);
}

TEST_CASE("14, 15: A wrong descriptor is refused before a byte moves") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  Party& a = nodes.a;
  const std::string before = HixlNodes::BytesOf(a) + HixlNodes::BytesOf(nodes.b);
  for (const hixl::TransferOp way : {hixl::READ, hixl::WRITE}) {
    CHECK(IN(a, Here().Move(way, {})) == Error{hixl::PARAM_INVALID, "empty"});
    CHECK(IN(a, Here().Move(way, {{0, 0, 8}, {-Here().buffer, 0, 8}})) ==
          Error{hixl::PARAM_INVALID, "descriptor 1 has a null address"});
    CHECK(IN(a, Here().engine.TransferSync(Here().closed, way, {{Here().buffer, 0, 8}})) ==
          Error{hixl::PARAM_INVALID, "null address"});
    CHECK(IN(a, Here().Move(way, {{0, 0, 8}, {kHixlBytes - 4, 0, 8}})) ==
          Error{hixl::PARAM_INVALID, "only partly"});
    CHECK(IN(a, Here().Move(way, {{0, 0, 8}, {0, kHixlBytes - 4, 8}})) ==
          Error{hixl::PARAM_INVALID, "registered region"});
    CHECK(IN(a, Here().Move(way, {{0, 0, SIZE_MAX}})) == hixl::PARAM_INVALID);
  }
  CHECK(IN(a, Here().Move(hixl::TransferOp{2})) == Error{hixl::PARAM_INVALID, "operation 2"});
  CHECK(HixlNodes::BytesOf(a) + HixlNodes::BytesOf(nodes.b) == before);
  CHECK(nodes.Reads(a));
}

TEST_CASE("16, 31: TransferSync takes unregistered local memory, but no remote") {
  HixlNodes nodes(GENERATE(from_range(kAllSettings)), HixlNodes::kConnected);
  REQUIRE(IN(nodes.a, Here().engine.DeregisterMem(Here().handle)) == hixl::SUCCESS);
  CheckScatteredBothWays(nodes);
  CHECK(IN(nodes.a, Here().StartMove(hixl::READ)) == Error{hixl::PARAM_INVALID, "RegisterMem"});

  // The first two pieces are now registered, and the others are not.
  REQUIRE(IN(nodes.a, Here().engine.RegisterMem({Here().buffer, 2048}, hixl::MEM_HOST,
                                                Here().handle)) == hixl::SUCCESS);
  CheckScatteredBothWays(nodes);

  REQUIRE(IN(nodes.b, Here().engine.DeregisterMem(Here().handle)) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Move(hixl::READ, kScattered)) == hixl::PARAM_INVALID);
  REQUIRE(IN(nodes.b, Here().engine.RegisterMem({Here().buffer, kHixlBytes}, hixl::MEM_HOST,
                                                Here().handle)) == hixl::SUCCESS);
  CheckScatteredBothWays(nodes);
}

TEST_CASE("An engine that names a buffer pool serves its unregistered memory") {
  HixlNodes nodes(GENERATE(from_range(kAllSettings)), HixlNodes::kNamed);
  nodes.Start(nodes.a);
  nodes.Start(nodes.b, "adxl.BufferPool", "4:8");
  REQUIRE(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CheckScatteredBothWays(nodes);
  REQUIRE(IN(nodes.b, Here().engine.DeregisterMem(Here().handle)) == hixl::SUCCESS);
  CheckScatteredBothWays(nodes);
  for (const hixl::TransferOp operation : {hixl::READ, hixl::WRITE}) {
    CHECK(IN(nodes.a, Here().engine.TransferSync(Here().peer, operation, {{Here().buffer, 4096, 8}},
                                                 kAmpleMs)) != hixl::SUCCESS);
  }
  CheckScatteredBothWays(nodes);
}

TEST_CASE("Without a buffer pool, unregistered memory is refused") {
  HixlNodes nodes({}, HixlNodes::kNamed);
  nodes.Start(nodes.a, hixl::OPTION_BUFFER_POOL, "0:0");
  nodes.Start(nodes.b);
  REQUIRE(IN(nodes.a, Here().Connect()) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Move(hixl::READ, {{kHixlBytes, 0, 8}})) ==
        Error{hixl::PARAM_INVALID, "RegisterMem"});
}

TEST_CASE("Threads share an engine, and its first connect") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kNamed);
  nodes.Start(nodes.a, hixl::OPTION_AUTO_CONNECT, "1");
  nodes.Start(nodes.b);
  CHECK(nodes.a
            .Run([](App& app) {
              const auto read_quarter = [](size_t quarter) {
                Status worst = hixl::SUCCESS;
                for (size_t at = quarter * 64; at < kHixlBytes; at += 4 * 64) {
                  // The second piece lands in unregistered memory.
                  worst |= Here().Move(hixl::READ, {{at, at, 64}, {kHixlBytes + at, 0, 8}});
                }
                return worst;
              };
              std::array<std::future<Status>, 4> threads;
              for (size_t i = 0; i < 4; ++i)
                threads[i] = std::async(std::launch::async, read_quarter, i);
              for (auto& thread : threads) app.rets.push_back(thread.get());
              return hixl::SUCCESS;
            })
            .rets == Rets(4, hixl::SUCCESS));
  CHECK(HixlNodes::BytesOf(nodes.a) == HixlNodes::BytesOf(nodes.b));
}

TEST_CASE("17, 18: A request is reported once") {
  HixlNodes nodes(GENERATE(from_range(kAllSettings)), HixlNodes::kConnected);
  CHECK(IN(nodes.a, Here().Poll(app)) == Error{hixl::FAILED, "null"});
  for (const hixl::TransferOp operation : {hixl::WRITE, hixl::READ}) {
    CheckScattered(nodes, operation, [](App& app, hixl::TransferOp way) {
      const Status status = Here().StartMove(way, kScattered);
      return status != hixl::SUCCESS ? status : Here().Finish(app);
    });
    const Outcome again = IN(nodes.a, Here().Poll(app));
    CHECK(again == hixl::PARAM_INVALID);
    CHECK(again.rets == RetsOf(Progress::FAILED));
  }

  REQUIRE(IN(nodes.a, Here().StartMove(hixl::READ, {{0, kHixlBytes, 1}})) == hixl::SUCCESS);
  const Outcome failed = IN(nodes.a, Here().Finish(app));
  CHECK(failed == Error{hixl::SUCCESS, "registered region"});
  CHECK(failed.rets == RetsOf(Progress::FAILED));
  CHECK(IN(nodes.a, Here().Poll(app)) == hixl::PARAM_INVALID);
}

TEST_CASE("19, 20: A batch query lists requests in order") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  Party& a = nodes.a;
  for (const size_t i : {1, 2, 3}) {
    REQUIRE(IN(a, Here().StartMove(hixl::READ, {{i, i, 1}}, 10 * i)) == hixl::SUCCESS);
  }
  CHECK(IN(a, Query(app, 0)).rets.empty());
  // Nothing but a query shows that a request has ended, so those still waiting are asked again.
  std::vector<Status> waiting = {10, 20, 30};
  REQUIRE(Eventually([&] {
    const std::vector<Status> asked = waiting;
    const Rets listed = IN(a, Query(app, 2)).rets;
    REQUIRE(listed.size() == 2 * std::min<size_t>(2, asked.size()));
    for (size_t i = 0; i < listed.size(); i += 2) {
      REQUIRE(listed[i] == asked[i / 2]);
      if (listed[i + 1] == static_cast<Status>(Progress::COMPLETED)) std::erase(waiting, listed[i]);
    }
    return waiting.empty();
  }));
  CHECK(IN(a, Query(app, 2)).rets.empty());
}

TEST_CASE("Disconnect gives up a waiting request, which then writes nothing") {
  HixlNodes nodes({Topology::kTwoDaemons}, HixlNodes::kConnected);
  Party& a = nodes.a;
  const std::string before = HixlNodes::BytesOf(a);
  nodes.b_daemon().Freeze();
  REQUIRE(IN(a, Here().StartMove(hixl::READ, kWholeBuffer, 5)) == hixl::SUCCESS);
  CHECK(IN(a, Here().Poll(app)).rets == RetsOf(Progress::WAITING));
  CHECK(IN(a, Query(app, 9)).rets == RetsOf(5, Progress::WAITING));
  CHECK(IN(a, Query(app, 9, /*skip_waiting=*/true)).rets.empty());
  CHECK(IN(a, Here().Disconnect(100)) == hixl::SUCCESS);
  CHECK(IN(a, Here().Poll(app)) == hixl::PARAM_INVALID);

  nodes.b_daemon().Thaw();
  REQUIRE(IN(a, Here().Connect()) == hixl::SUCCESS);
  REQUIRE(IN(a, Here().Move(hixl::WRITE)) == hixl::SUCCESS);
  CHECK(HixlNodes::BytesOf(a) == before);
}

TEST_CASE("Finalize fences the read of another thread before it returns") {
  HixlNodes nodes({Topology::kTwoDaemons}, HixlNodes::kConnected);
  const std::string before = HixlNodes::BytesOf(nodes.a);
  nodes.b_daemon().Freeze();
  static std::future<Status> read;
  nodes.a.Run([](App&) {
    read = std::async(std::launch::async, [] { return Here().Move(hixl::READ); });
    read.wait_for(std::chrono::milliseconds(200));
    Here().engine.Finalize();
    return 0;
  });
  nodes.b_daemon().Thaw();
  CHECK(IN(nodes.a, read.get()).code != hixl::SUCCESS);
  CHECK(HixlNodes::BytesOf(nodes.a) == before);
}

TEST_CASE("An acknowledged notify outlasts its reader's daemon") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  REQUIRE(IN(nodes.a, Notify("first", "")) == hixl::SUCCESS);
  nodes.b_daemon().Restart();
  REQUIRE(Eventually([&] { return IN(nodes.a, Here().Move(hixl::READ)) == hixl::SUCCESS; }));
  REQUIRE(IN(nodes.a, Notify("second", "")) == hixl::SUCCESS);
  CHECK(NotifiesOf(nodes.b) == "first=;second=;");
}

TEST_CASE("28, 29: Notifies arrive whole, in order and once") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  Party& a = nodes.a;
  CHECK(IN(a, Notify("1:first", "done")) == hixl::SUCCESS);
  CHECK(IN(a, Notify("", std::string("\0\xff", 2))) == hixl::SUCCESS);
  CHECK(NotifiesOf(a).empty());
  CHECK(NotifiesOf(nodes.b) == std::string("1:first=done;=\0\xff;", 17));
  CHECK(NotifiesOf(nodes.b).empty());

  CHECK(IN(a, Notify(std::string(1025, 'n'), "")) == Error{hixl::PARAM_INVALID, "1024"});
  CHECK(IN(a, Notify("", std::string(1025, 'm'))) == Error{hixl::PARAM_INVALID, "1024"});
  CHECK(IN(a, Notify(std::string(1024, 'n'), std::string(1024, 'm'))) == hixl::SUCCESS);
  CHECK(IN(a, Here().Disconnect()) == hixl::SUCCESS);
  CHECK(NotifiesOf(nodes.b) == std::string(1024, 'n') + "=" + std::string(1024, 'm') + ";");
}

TEST_CASE("30: At most 4,096 notifies wait unread") {
  HixlNodes nodes(GENERATE(from_range(kBothTopologies)), HixlNodes::kConnected);
  std::string expected;
  for (int i = 0; i < 4096; ++i) absl::StrAppend(&expected, i, "=;");
  REQUIRE(nodes.a.Run([](App&) {
    Status status = hixl::SUCCESS;
    for (int i = 0; i < 4096 && status == hixl::SUCCESS; ++i) status = Notify(absl::StrCat(i), "");
    return status;
  }) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Notify("over", "")) == hixl::RESOURCE_EXHAUSTED);
  CHECK(NotifiesOf(nodes.b) == expected);
  CHECK(IN(nodes.a, Notify("room", "")) == hixl::SUCCESS);
}

}  // namespace
}  // namespace npulink::test
