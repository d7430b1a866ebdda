// Initialize, Finalize, SetRole, and registering and allocating caches.

#include <limits>

#include "tests/conformance/party.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

Status RegisterShaped(App& app, DataType type, std::vector<int64_t> shape,
                      const std::vector<uint64_t>& addresses) {
  int64_t id = 0;
  const Status status = app.dist->RegisterKvCache(
      {CachePlacement::kDevice, 4, type, std::move(shape)}, addresses, {}, id);
  app.rets = {static_cast<Status>(id)};
  return status;
}

// Over the memory of cache 1. The id comes back in `rets`.
Status RegisterShaped(App& app, DataType type, std::vector<int64_t> shape) {
  return RegisterShaped(app, type, std::move(shape), app.caches[1].tensor_addrs);
}

TEST_CASE("Every call fails before Initialize and after Finalize") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  const bool finalized = GENERATE(false, true);
  CAPTURE(setting, finalized);
  Pair pair(setting, finalized ? Pair::kLinked : Pair::kFresh);
  Party& d = pair.d;
  REQUIRE(IN(d, app.dist->Finalize(), app.dist->Finalize(), LLM_SUCCESS) == LLM_SUCCESS);

  const Error refused{LLM_FAILED, "not initialised"};
  for (const Outcome& outcome :
       {IN(d, app.Link()), IN(d, app.Unlink()), IN(d, app.ForceUnlink())}) {
    CHECK(outcome == refused);
    CHECK(outcome.rets.empty());
  }
  CHECK(IN(d, app.dist->PullKvCache({kP, 1, 0}, CacheWithId(1))) == refused);
  CHECK(IN(d, app.dist->PullKvBlocks({kP, 1, 0}, CacheWithId(1), {0}, {0})) == refused);
  CHECK(IN(d, app.dist->PushKvCache(CacheWithId(1), {kP, 1, 0})) == refused);
  CHECK(IN(d, app.dist->PushKvBlocks(CacheWithId(1), {kP, 1, 0}, {0}, {0})) == refused);
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16})) == refused);
  CHECK(IN(d, app.dist->UnregisterKvCache(1)) == refused);
  CHECK(IN(d, app.dist->SetRole(LlmRole::kMix)) == refused);
  CHECK(IN(d, app.Allocate()) == refused);
  CHECK(IN(d, app.dist->DeallocateCache(1)) == refused);
  CHECK(IN(d, app.dist->CopyKvCache(CacheWithId(1), CacheWithId(1))) == refused);
  CHECK(IN(d, app.dist->CopyKvBlocks(CacheWithId(1), CacheWithId(1), {0}, {{1}})) == refused);

  if (!finalized) pair.SetUpP();
  pair.SetUpD();
  REQUIRE(IN(d, app.Link()) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

TEST_CASE("Initialize checks its options") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kFresh);
  Party& d = pair.d;

  CHECK(IN(d, app.dist->Initialize({})) == Error{LLM_PARAM_INVALID, "llm.DeviceId is missing"});
  CHECK(IN(d, LlmDataDist(kD, LlmRole::kEnd).Initialize(app.ClientOptions())) ==
        Error{LLM_PARAM_INVALID, "role 4"});

  static constexpr std::pair<const char*, const char*> kBad[] = {
      {OPTION_DEVICE_ID, ""},
      {OPTION_DEVICE_ID, "-1"},
      {OPTION_DEVICE_ID, "0;x"},
      {OPTION_DEVICE_ID, "4294967296"},
      {OPTION_LISTEN_IP_INFO, "127.0.0.1"},
      {OPTION_LISTEN_IP_INFO, ""},
      {OPTION_LISTEN_IP_INFO, "localhost:26000"},
      {OPTION_LISTEN_IP_INFO, "127.0.0.1:65536"},
      {OPTION_LISTEN_IP_INFO, "::1:26000"},
      {OPTION_TRANSFER_BACKEND, "x"},
      {OPTION_TRANSFER_BACKEND, ""},
      {OPTION_SYNC_CACHE_WAIT_TIME, "+5"},
      {"llm.RdmaTrafficClass", "-1"},
  };
  // NOLINTNEXTLINE(modernize-loop-convert): only an index can be copied to the party.
  for (size_t i = 0; i < std::size(kBad); ++i) {
    CAPTURE(kBad[i].second);
    CHECK(IN(d, app.InitializeWith(app.ClientOptions(), kBad[i].first, kBad[i].second)) ==
          Error{LLM_PARAM_INVALID, kBad[i].first});
  }
  CHECK(IN(d, app.InitializeWith(app.ClientOptions(), OPTION_TRANSFER_BACKEND, "hixl")) ==
        Error{LLM_PARAM_INVALID, "needs option llm.ListenIpInfo"});
  CHECK(IN(d, app.InitializeWith(app.ClientOptions(), OPTION_LOCAL_COMM_RES, "{")) ==
        Error{LLM_PARAM_INVALID, "LocalCommRes"});
  CHECK(IN(d,
           app.InitializeWith(app.ClientOptions(), OPTION_LOCAL_COMM_RES, R"({"version": "9"})")) ==
        Error{LLM_PARAM_INVALID, "1.0, 1.2 or 1.3"});
  CHECK(IN(d, app.InitializeWith(app.ClientOptions(), OPTION_DEVICE_ID, "8")) ==
        Error{LLM_PARAM_INVALID, "device 8"});

  CHECK(IN(d, app.dist->Initialize({{OPTION_DEVICE_ID, "1;2"},
                                    {OPTION_LOCAL_COMM_RES, R"({"version":"1.3"})"},
                                    {OPTION_GLOBAL_RESOURCE_CONFIG, "{}"},
                                    {OPTION_BUF_POOL_CFG, "{}"},
                                    {"llm.RdmaServiceLevel", "4"},
                                    {"no.SuchOption", "1"}})) == LLM_SUCCESS);
}

TEST_CASE("A second Initialize changes nothing") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  CHECK(IN(pair.p, app.dist->Initialize(app.ClientOptions())) == LLM_SUCCESS);
  CHECK(IN(pair.d, app.dist->Initialize({})) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

TEST_CASE("A listen address is taken until its owner finalizes") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party rival(pair.p_daemon().ClientEnvironment(), kP);

  CHECK(IN(rival, app.dist->Initialize(app.ServerOptions())) ==
        Error{LLM_FAILED, "127.0.0.1:26000"});
  CHECK(pair.DPulls());
  REQUIRE(IN(pair.p, app.dist->Finalize(), LLM_SUCCESS) == LLM_SUCCESS);
  CHECK(IN(rival, app.dist->Initialize(app.ServerOptions())) == LLM_SUCCESS);
}

TEST_CASE("Initialize refuses to listen at another node's address") {
  Pair pair({Topology::kTwoDaemons}, Pair::kFresh);
  CHECK(IN(pair.p, app.InitializeWith(app.ClientOptions(), OPTION_LISTEN_IP_INFO,
                                      "127.0.0.2:26000")) == Error{LLM_FAILED, "127.0.0.2"});
}

TEST_CASE("Two instances in one process link to each other") {
  const Daemon daemon;
  Party party(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(party, app.dist->Initialize(app.ServerOptions())) == LLM_SUCCESS);
  REQUIRE(IN(party, app.Register()) == LLM_SUCCESS);
  Image expected = party.Read();
  expected.PutBlocks(party.Read(), {2}, {6});

  // The second instance registers the same memory, and so shows its result in the first's cache.
  CHECK(party.Run([](App& app) {
    LlmDataDist second(kD, LlmRole::kDecoder);
    Cache cache = app.caches[1];
    // A step that fails makes the pull fail.
    second.Initialize(app.ClientOptions());
    second.RegisterKvCache(cache.cache_desc, cache.tensor_addrs, {}, cache.cache_id);
    second.LinkLlmClusters({app.Self()}, app.rets, 10'000);
    return second.PullKvBlocks({kP, 1, 0}, cache, {2}, {6});
  }) == LLM_SUCCESS);
  CHECK(party.Read() == expected);
}

TEST_CASE("Cache ids count from 1 and are not used again") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  Party& d = pair.d;

  CHECK(IN(d, app.caches.begin()->first).code == 1);
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16})).rets == Rets{2});
  CHECK(IN(d, app.dist->UnregisterKvCache(1)) == LLM_SUCCESS);
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16})).rets == Rets{3});
  CHECK(IN(d, app.dist->UnregisterKvCache(1)) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->UnregisterKvCache(99)) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->UnregisterKvCache(-1)) == LLM_SUCCESS);

  // A bad dimension uses up an id, and a bad rank does not.
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 0})) == LLM_PARAM_INVALID);
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {})) == LLM_PARAM_INVALID);
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16})).rets == Rets{5});
}

TEST_CASE("RegisterKvCache checks its arguments") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  Party& d = pair.d;
  const auto invalid = [](const char* cause) { return Error{LLM_PARAM_INVALID, cause}; };

  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16}, {64, 64, 64})) ==
        invalid("3 addresses for 4 tensors"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16}, {})) == invalid("0 addresses"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, 16}, {64, 64, 0, 64})) ==
        invalid("tensor 2 is null"));
  CHECK(IN(d, RegisterShaped(app, DT_UNDEFINED, {8, 16})) == invalid("type 28 has no size"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, -1})) == invalid("[8, -1]"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, std::vector<int64_t>(32, 1))) ==
        invalid("32 dimensions"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, {8, std::numeric_limits<int64_t>::max()})) ==
        invalid("too large"));
  CHECK(IN(d, RegisterShaped(app, DT_INT4, {8, 3})) == invalid("middle of a byte"));
  CHECK(IN(d, RegisterShaped(app, DT_INT32, std::vector<int64_t>(31, 1))) == LLM_SUCCESS);
}

TEST_CASE("The element type sets the size of a block") {
  Pair pair({}, Pair::kLinked);
  const std::pair<DataType, size_t> bytes_of_four[] = {
      {DT_INT2, 1},   {DT_FLOAT4_E2M1, 2}, {DT_FLOAT6_E3M2, 3}, {DT_FLOAT8_E4M3FN, 4}, {DT_BF16, 8},
      {DT_FLOAT, 16}, {DT_DUAL, 20},       {DT_INT64, 32},      {DT_COMPLEX128, 64}};
  const Image source = pair.p.Read();
  for (const auto& entry : bytes_of_four) {
    const DataType type = entry.first;
    const size_t block = entry.second;
    CAPTURE(type);
    REQUIRE(IN(pair.d, app.Fill(1)) == LLM_SUCCESS);
    const Image expected = pair.d.Read().Put(source, {0, 3 * block}, {0, block}, block);
    const int64_t id = IN(pair.d, RegisterShaped(app, type, {8, 2, 2})).rets.at(0);
    CHECK(IN(pair.d, app.dist->PullKvBlocks({kP, 1, 0}, CacheWithId(id), {3}, {1})) == LLM_SUCCESS);
    CHECK(pair.d.Read() == expected);
  }
}

TEST_CASE("Allocated caches serve transfers until they are deallocated") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  const CachePlacement placement = GENERATE(CachePlacement::kDevice, CachePlacement::kHost);
  CAPTURE(setting, placement);
  Pair pair(setting, Pair::kLinked);
  for (Party* party : {&pair.p, &pair.d}) {
    REQUIRE(IN(*party, app.Allocate({placement, 4, DT_INT32, {8, 16}})) == LLM_SUCCESS);
  }
  const auto pull = [](App& app) {
    return app.dist->PullKvBlocks({kP, 2, 0}, app.caches[2], {7, 0}, {1, 7});
  };

  const Image expected = pair.d.Read(2).PutBlocks(pair.p.Read(2), {7, 0}, {1, 7});
  CHECK(pair.d.Run(pull) == LLM_SUCCESS);
  CHECK(pair.d.Read(2) == expected);

  CHECK(IN(pair.p, app.dist->DeallocateCache(2)) == LLM_SUCCESS);
  CHECK(pair.d.Run(pull) == LLM_KV_CACHE_NOT_EXIST);
  CHECK(IN(pair.p, app.dist->DeallocateCache(2)) == LLM_SUCCESS);
  CHECK(IN(pair.p, app.dist->DeallocateCache(99)) == LLM_SUCCESS);
  // A registered cache is not its to take away.
  CHECK(IN(pair.p, app.dist->DeallocateCache(1)) == LLM_SUCCESS);
  CHECK(pair.DPulls());
}

TEST_CASE("SetRole moves the listener") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  Party& p = pair.p;
  Party& d = pair.d;

  CHECK(IN(p, app.dist->SetRole(LlmRole::kEnd)) == Error{LLM_PARAM_INVALID, "role 4"});
  CHECK(IN(p, app.dist->SetRole(LlmRole::kMix, {{OPTION_LISTEN_IP_INFO, "x"}})) ==
        LLM_PARAM_INVALID);
  // The same port changes nothing, whatever the address.
  CHECK(IN(p, app.dist->SetRole(LlmRole::kMix, {{OPTION_LISTEN_IP_INFO, "127.0.0.9:26000"}})) ==
        LLM_SUCCESS);
  REQUIRE(IN(d, app.Link()) == LLM_SUCCESS);
  CHECK(IN(p, app.dist->SetRole(LlmRole::kDecoder)) == LLM_EXIST_LINK);
  CHECK(IN(p, app.dist->SetRole(LlmRole::kPrompt, app.ServerOptions())) == LLM_EXIST_LINK);
  CHECK(IN(d, app.dist->SetRole(LlmRole::kPrompt)) == LLM_EXIST_LINK);
  REQUIRE(IN(d, app.Unlink()) == LLM_SUCCESS);

  CHECK(IN(p, app.dist->SetRole(LlmRole::kDecoder)) == LLM_SUCCESS);
  CHECK(IN(d, app.Link()) == LLM_LINK_FAILED);
  CHECK(IN(d, app.dist->SetRole(LlmRole::kPrompt, app.ServerOptions())) == LLM_SUCCESS);
  REQUIRE(IN(p, app.Link()) == LLM_SUCCESS);
  CHECK(pair.PPulls());
}

}  // namespace
}  // namespace npulink::test
