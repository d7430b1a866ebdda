// LinkLlmClusters and UnlinkLlmClusters.

#include "tests/conformance/party.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

Outcome PullRow(Party& party, uint64_t cluster_id) {
  return IN(party, app.dist->PullKvCache({cluster_id, 1, 0}, app.caches[1]));
}

Outcome SetRole(Party& party) { return IN(party, app.dist->SetRole(LlmRole::kMix)); }

TEST_CASE("A bad link or unlink call leaves rets and the link alone") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);

  enum Call { kLink, kUnlink, kForce };
  for (const Call call : {kLink, kUnlink, kForce}) {
    CAPTURE(call);
    const auto run = [call](App& app, const std::vector<ClusterInfo>& clusters, int32_t timeout) {
      app.rets = {7};
      return call == kLink
                 ? app.dist->LinkLlmClusters(clusters, app.rets, timeout)
                 : app.dist->UnlinkLlmClusters(clusters, app.rets, timeout, call == kForce);
    };
    const std::pair<Outcome, const char*> refusals[] = {
        {IN(pair.d, run(app, {}, 1000)), "empty"},
        {IN(pair.d, run(app, {app.Peer()}, 0)), "timeout_in_millis is 0"},
        {IN(pair.d, run(app, {app.Peer()}, -1)), "timeout_in_millis is -1"},
        {IN(pair.d, run(app, {app.Peer(), ClusterAt(5, "abc", 1)}, 1000)), "\"abc\""},
        {IN(pair.d, run(app, {ClusterAt(kP, "", 1)}, 1000)), "\"\" is not"},
        {IN(pair.d, run(app, {ClusterAt(kP, "\x1b[2J", 1)}, 1000)), R"("\x1b[2J")"},
        {IN(pair.d, run(app, {{.remote_cluster_id = kP, .local_ip_infos = {{"abc"}}}}, 1000)),
         "\"abc\""},
    };
    for (const auto& refusal : refusals) {
      CHECK(refusal.first == Error{LLM_PARAM_INVALID, refusal.second});
      CHECK(refusal.first.rets == Rets{7});
    }
  }
  CHECK(pair.DPulls());
}

TEST_CASE("Link gives a result for each cluster") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);

  const Outcome mixed =
      IN(pair.d, app.dist->LinkLlmClusters({app.ClosedPort(), app.Peer()}, app.rets, 10'000));
  CHECK(mixed == Error{LLM_LINK_FAILED, "127.0.0.1:26999"});
  CHECK(mixed.rets == Rets{LLM_LINK_FAILED, LLM_SUCCESS});
  CHECK(pair.DPulls());

  const Outcome again = IN(
      pair.d, app.dist->LinkLlmClusters({ClusterWithoutAddress(5), app.Peer()}, app.rets, 10'000));
  CHECK(again == Error{LLM_ALREADY_LINK, "cluster 5: remote_ip_infos has 0 addresses"});
  CHECK(again.rets == Rets{LLM_PARAM_INVALID, LLM_ALREADY_LINK});
  CHECK(pair.DPulls());
  CHECK(pair.PPulls());
}

TEST_CASE("A link is filed under the id that the peer reports") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  REQUIRE(IN(pair.d, app.dist->LinkLlmClusters({ClusterAt(9, "127.0.0.1", 26000)}, app.rets,
                                               10'000)) == LLM_SUCCESS);
  CHECK(pair.DPulls());
  CHECK(PullRow(pair.d, 9) == Error{LLM_NOT_YET_LINK, "9"});
}

TEST_CASE("Clusters link over IPv6") {
  Pair pair({}, Pair::kFresh);
  REQUIRE(IN(pair.p, app.InitializeWith(app.ClientOptions(), OPTION_LISTEN_IP_INFO,
                                        "[::1]:26000")) == LLM_SUCCESS);
  REQUIRE(IN(pair.p, app.Register()) == LLM_SUCCESS);
  pair.SetUpD();
  REQUIRE(IN(pair.d, app.dist->LinkLlmClusters({ClusterAt(kP, "0:0::1", 26000)}, app.rets,
                                               10'000)) == LLM_SUCCESS);
  CHECK(pair.DPulls());
  CHECK(IN(pair.d, app.dist->UnlinkLlmClusters({ClusterAt(kP, "[::1]", 26000)}, app.rets,
                                               10'000)) == LLM_SUCCESS);
  CHECK(PullRow(pair.p, kD) == LLM_NOT_YET_LINK);
}

TEST_CASE("A cluster may link to itself but not pull from itself") {
  Pair pair({}, Pair::kRegistered);
  CHECK(IN(pair.p, app.dist->LinkLlmClusters({app.Self()}, app.rets, 10'000)) == LLM_SUCCESS);
  CHECK(PullRow(pair.p, kP) == LLM_PARAM_INVALID);
  CHECK(IN(pair.p, app.dist->UnlinkLlmClusters({app.Self()}, app.rets, 10'000)) == LLM_SUCCESS);
  CHECK(SetRole(pair.p) == LLM_SUCCESS);
}

TEST_CASE("A normal unlink removes both ends and may be repeated") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);

  const Outcome unlinked = IN(pair.d, app.rets = {7}, app.Unlink());
  CHECK(unlinked == LLM_SUCCESS);
  CHECK(unlinked.rets == Rets{7, LLM_SUCCESS});
  CHECK(PullRow(pair.d, kP) == LLM_NOT_YET_LINK);
  CHECK(PullRow(pair.p, kD) == LLM_NOT_YET_LINK);
  CHECK(IN(pair.d, app.dist->PushKvCache(app.caches[1], {kP, 1, 0})) == LLM_NOT_YET_LINK);
  CHECK(IN(pair.d, app.Unlink()) == LLM_SUCCESS);

  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

TEST_CASE("An unlink that reaches no peer keeps the link") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;

  const Outcome unknown =
      IN(d, app.dist->UnlinkLlmClusters({ClusterWithoutAddress(42)}, app.rets, 1000, true));
  CHECK(unknown == LLM_SUCCESS);
  CHECK(unknown.rets == Rets{LLM_SUCCESS});

  const Outcome nameless =
      IN(d, app.dist->UnlinkLlmClusters({ClusterWithoutAddress(kP)}, app.rets));
  CHECK(nameless == Error{LLM_PARAM_INVALID, "remote_ip_infos"});
  CHECK(nameless.rets == Rets{LLM_PARAM_INVALID});

  const Outcome both = IN(d, app.dist->UnlinkLlmClusters(
                                 {ClusterWithoutAddress(kP), app.ClosedPort()}, app.rets, 10'000));
  CHECK(both == Error{LLM_UNLINK_FAILED, "127.0.0.1:26999"});
  CHECK(both.rets == Rets{LLM_PARAM_INVALID, LLM_UNLINK_FAILED});

  // D does not listen.
  CHECK(IN(pair.p, app.Unlink()) == Error{LLM_UNLINK_FAILED, ":26001"});
  CHECK(pair.DPulls());
  CHECK(pair.PPulls());
}

TEST_CASE("The server unlinks a client that listens too") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  REQUIRE(IN(pair.d, app.dist->SetRole(LlmRole::kMix, app.ServerOptions())) == LLM_SUCCESS);
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(IN(pair.p, app.Link()) == LLM_ALREADY_LINK);

  CHECK(IN(pair.p, app.Unlink()) == LLM_SUCCESS);
  CHECK(PullRow(pair.d, kP) == LLM_NOT_YET_LINK);
  CHECK(PullRow(pair.p, kD) == LLM_NOT_YET_LINK);
}

TEST_CASE("An unlink with the right address and the wrong id removes only the peer's end") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  CHECK(IN(pair.d, app.dist->UnlinkLlmClusters({ClusterAt(9, "127.0.0.1", 26000)}, app.rets,
                                               10'000)) == LLM_SUCCESS);
  CHECK(PullRow(pair.p, kD) == LLM_NOT_YET_LINK);
  CHECK(SetRole(pair.d) == LLM_EXIST_LINK);
}

TEST_CASE("After the server is killed only a forced unlink works") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  pair.p.Kill();

  const Outcome unlinked = IN(pair.d, app.Unlink());
  CHECK(unlinked == LLM_UNLINK_FAILED);
  CHECK(unlinked.rets == Rets{LLM_UNLINK_FAILED});
  CHECK(SetRole(pair.d) == LLM_EXIST_LINK);
  CHECK(IN(pair.d, app.ForceUnlink()) == LLM_SUCCESS);
  CHECK(SetRole(pair.d) == LLM_SUCCESS);
}

TEST_CASE("A forced unlink removes only the caller's end") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  const Image before = pair.p.Read();

  CHECK(IN(pair.d, app.ForceUnlink()) == LLM_SUCCESS);
  CHECK(IN(pair.d, app.ForceUnlink()) == LLM_SUCCESS);
  CHECK(PullRow(pair.d, kP) == LLM_NOT_YET_LINK);
  CHECK(PullRow(pair.p, kD) == LLM_FAILED);
  CHECK(pair.p.Read() == before);
  CHECK(SetRole(pair.p) == LLM_EXIST_LINK);
  CHECK(IN(pair.p, app.ForceUnlink()) == LLM_SUCCESS);
  CHECK(SetRole(pair.p) == LLM_SUCCESS);
}

TEST_CASE("Linking again replaces a stale end") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);

  SECTION("the client forced") { REQUIRE(IN(pair.d, app.ForceUnlink()) == LLM_SUCCESS); }
  SECTION("the server forced") { REQUIRE(IN(pair.p, app.ForceUnlink()) == LLM_SUCCESS); }
  SECTION("the client restarted") {
    pair.d.Restart();
    pair.SetUpD();
  }
  SECTION("the server restarted") {
    pair.p.Restart();
    pair.SetUpP();
  }
  REQUIRE(IN(pair.d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
  CHECK(pair.PPulls());
}

TEST_CASE("A second live client with the same cluster id is refused, and the first stays linked") {
  Pair pair(GENERATE(from_range(kBothTopologies)), Pair::kLinked);
  Party twin(pair.d_daemon().ClientEnvironment(), kD, Cluster::Ip(1), Cluster::Ip(0));
  REQUIRE(IN(twin, app.dist->Initialize(app.ClientOptions())) == LLM_SUCCESS);
  CHECK(IN(twin, app.Link()) == Error{LLM_LINK_FAILED, "cluster id 1 is taken"});
  CHECK(pair.PPulls());

  pair.d.Kill();
  CHECK(IN(twin, app.Link()) == LLM_SUCCESS);
}

TEST_CASE("An unlink waits for the caller's running pull") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  const bool force = GENERATE(true, false);
  CAPTURE(setting, force);
  Pair pair(setting, Pair::kLinked);
  REQUIRE(IN(pair.p, app.Register(App::BigCache())) == LLM_SUCCESS);
  REQUIRE(IN(pair.d, app.Register()) == LLM_SUCCESS);
  REQUIRE(IN(pair.d, app.Register(App::BigCache())) == LLM_SUCCESS);

  CHECK(pair.d.Run([force](App& app) {
    const Status started = app.StartLongPull(OverRoce() ? 4 : 64);
    if (started != LLM_SUCCESS) return started;
    return force ? app.ForceUnlink() : app.Unlink(30'000);
  }) == LLM_SUCCESS);
  CHECK(IN(pair.d, app.FinishLongPull()) == LLM_SUCCESS);
  CHECK(pair.d.Read(3) == pair.p.Read(2));
  CHECK(PullRow(pair.d, kP) == LLM_NOT_YET_LINK);
}

TEST_CASE("With the hixl backend each end links and unlinks for itself") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kFresh);
  Party& p = pair.p;
  Party& d = pair.d;
  for (Party* party : {&p, &d}) {
    REQUIRE(IN(*party, app.InitializeWith(app.ServerOptions(), OPTION_TRANSFER_BACKEND, "hixl")) ==
            LLM_SUCCESS);
    REQUIRE(IN(*party, app.Register()) == LLM_SUCCESS);
  }

  REQUIRE(IN(d, app.Link()) == LLM_SUCCESS);
  CHECK(IN(d, app.Link()) == LLM_ALREADY_LINK);
  CHECK(pair.DPulls());
  CHECK(pair.PPulls());
  CHECK(IN(p, app.Link()) == LLM_SUCCESS);

  CHECK(SetRole(p) == LLM_SUCCESS);
  CHECK(IN(p, app.dist->SetRole(LlmRole::kMix, {{OPTION_LISTEN_IP_INFO, "127.0.0.1:26005"}})) ==
        LLM_FEATURE_NOT_ENABLED);

  CHECK(IN(d, app.dist->UnlinkLlmClusters({ClusterWithoutAddress(kP)}, app.rets, 10'000)) ==
        LLM_SUCCESS);
  CHECK(pair.PPulls());
  CHECK(IN(p, app.Unlink()) == LLM_SUCCESS);
  CHECK(PullRow(p, kD) == LLM_NOT_YET_LINK);
  CHECK(PullRow(d, kP) == LLM_NOT_YET_LINK);

  REQUIRE(IN(d, app.Link()) == LLM_SUCCESS);
  p.Kill();
  CHECK(IN(d, app.Unlink()) == LLM_SUCCESS);
  CHECK(PullRow(d, kP) == LLM_NOT_YET_LINK);
}

}  // namespace
}  // namespace npulink::test
