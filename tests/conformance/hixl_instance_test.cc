// HIXL's life cycle, options and memory, and its library as a program's build meets it.

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <type_traits>

#include "npulink/v1/operator.pb.h"
#include "tests/conformance/hixl_node.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

static_assert(sizeof(hixl::Hixl) == sizeof(void*) && !std::is_move_constructible_v<hixl::Hixl>);
static_assert(sizeof(hixl::MemDesc) == 144 && sizeof(hixl::TransferOpDesc) == 24);
static_assert(sizeof(hixl::TransferArgs) == 128 && sizeof(hixl::GetTransferStatusArgs) == 128);
static_assert(sizeof(hixl::TransferResult) == 128);

// Puts the status of each call that takes a time-out in `rets`.
Status CallAllWithTimeout(App& app, int32_t timeout_ms) {
  HixlNode& node = Here();
  app.rets = {node.Connect(timeout_ms),
              node.Disconnect(timeout_ms),
              node.engine.ConnectAsync(node.peer, timeout_ms),
              node.engine.DisconnectAsync(node.peer, timeout_ms),
              node.Move(hixl::READ, kWholeBuffer, timeout_ms),
              node.engine.SendNotify(node.peer, {"a", "b"}, timeout_ms)};
  return app.rets.back();
}

Status CallAll(App& app) {
  CallAllWithTimeout(app, 0);
  HixlNode& node = Here();
  hixl::AsyncConnectStatus phase{};
  std::map<AscendString, hixl::AsyncConnectStatus> phases;
  hixl::TransferStatus progress{};
  std::vector<hixl::TransferResult> results;
  std::vector<hixl::NotifyDesc> notifies;
  app.rets.insert(
      app.rets.end(),
      {node.engine.RegisterMem({node.buffer, 1}, hixl::MEM_HOST, node.handle),
       node.engine.DeregisterMem(nullptr), node.StartMove(hixl::READ),
       node.engine.GetAsyncConnectStatus(node.peer, phase),
       node.engine.GetAsyncConnectStatus(phases), node.engine.GetTransferStatus(&node, progress),
       node.engine.GetTransferStatus({}, results), node.engine.GetNotifies(notifies)});
  return app.rets.back();
}

TEST_CASE("1: Every call fails before Initialize and after Finalize") {
  HixlNodes nodes({}, HixlNodes::kNamed);
  for (int round = 0; round < 2; ++round) {
    const Outcome outcome = IN(nodes.a, CallAll(app));
    CHECK(outcome == Error{hixl::FAILED, "call Initialize first"});
    CHECK(outcome.rets == Rets(14, hixl::FAILED));
    nodes.Start(nodes.a);
    IN(nodes.a, Here().engine.Finalize(), Here().engine.Finalize(), 0);
  }
}

TEST_CASE("2: GetCapability needs no instance") {
  const auto [feature, status, expected] =
      GENERATE(table<int32_t, Status, int32_t>({{0, hixl::SUCCESS, 1},
                                                {1, hixl::SUCCESS, 1},
                                                {99, hixl::SUCCESS, 0},
                                                {-1, hixl::PARAM_INVALID, 7}}));
  int32_t value = 7;
  CHECK(hixl::Hixl::GetCapability(static_cast<hixl::FeatureType>(feature), value) == status);
  CHECK(value == expected);
}

TEST_CASE("3: A wrong name is refused") {
  const char* const name = GENERATE("host:1", "", ":1", "127.0.0.1:", "127.0.0.1:65536", "::1",
                                    "127.0.0.1:x", "[127.0.0.1]:1");
  CAPTURE(name);
  CHECK(hixl::Hixl().Initialize(name, {}) == hixl::PARAM_INVALID);
  CHECK_THAT(TakeMessage(), Catch::Contains("engine name"));
}

TEST_CASE("3: A wrong option is refused by name") {
  const std::string config = hixl::OPTION_GLOBAL_RESOURCE_CONFIG;
  const auto [key, value, cause] = GENERATE_COPY(table<std::string, std::string, std::string>({
      {"foo", "1", "no option \"foo\""},
      {"adxl.AutoConnect", "1", "no option"},
      {"AutoConnect", "2", "AutoConnect"},
      {"EnableUseFabricMem", "yes", "EnableUseFabricMem"},
      {"BufferPool", "4:0", "BufferPool"},
      {"adxl.BufferPool", "4", "BufferPool"},
      {"RdmaTrafficClass", "130", "multiple of 4"},
      {"RdmaTrafficClass", "256", "multiple of 4"},
      {"adxl.RdmaServiceLevel", "8", "from 0 to 7"},
      {"LocalCommRes", "{", "fails at byte 1"},
      {config, "[]", "a JSON object"},
      {config, std::string(500'000, '['), "fails at byte 500000"},
      {config, std::string(2 << 20, ' '), "at most 1 MiB"},
      {config, R"({"connect_pool.thread_num": 65})", "from 1 to 64"},
      {config, R"({"connect_pool.task_queue_capacity": "0"})", "from 1 to 65535"},
      {config, R"({"comm_resource_config.qos": {}})", "qos"},
      {config, R"({"comm_resource_config.protocol_desc": ["hccs:host"]})", "hccs:host"},
      {config, R"({"channel_pool.high_waterline": 0.5})", "must both be given"},
      {config, R"({"fabric_memory.enable_aicpu_unfold": 3})", "true or false"},
      {config, R"({"local_comm_res_path": "/"})", "readable JSON file"},
  }));
  CAPTURE(key, value.substr(0, 80));
  CHECK(hixl::Hixl().Initialize("127.0.0.1", {{key.c_str(), value.c_str()}}) ==
        hixl::PARAM_INVALID);
  CHECK_THAT(TakeMessage(), Catch::Contains(cause));
}

TEST_CASE("The options of every vendor engine are accepted") {
  const Daemon daemon;
  const TempDir folder;
  std::ofstream(folder.Path("res.json")) << R"({"version": "1.3"})";
  Environment environment = daemon.ClientEnvironment();
  environment["COMM_RES"] = folder.Path("res.json");
  Party party(environment, kP);
  CHECK(party.Run([](App&) {
    return hixl::Hixl().Initialize("[::1]", {{"AutoConnect", "0"},
                                             {"adxl.BufferPool", "4:8"},
                                             {"LocalCommRes", R"({"version": "1.3"})"},
                                             {"adxl.LocalCommRes", ""},
                                             {"RdmaTrafficClass", "132"},
                                             {"RdmaServiceLevel", "4"},
                                             {"EnableUseFabricMem", "1"}});
  }) == hixl::SUCCESS);
  CHECK(party.Run([](App&) {
    const std::string config = R"({
      "comm_resource_config.protocol_desc": ["roce:device", "ub_ctp:host"],
      "comm_resource_config.listen_port": "16666", "connect_pool.thread_num": 4,
      "channel_pool.low_waterline": "0.3", "channel_pool.high_waterline": 0.8,
      "fabric_memory.enable_aicpu_unfold": false, "local_comm_res_path": ")" +
                               std::string(secure_getenv("COMM_RES")) + "\"}";
    return hixl::Hixl().Initialize("127.0.0.1:0", {{"GlobalResourceConfig", config.c_str()}});
  }) == hixl::SUCCESS);
}

TEST_CASE("Initialize says that there is no daemon") {
  const TempDir folder;
  Party party({{"NPULINK_SOCKET", folder.Path("absent.sock")}}, kP);
  CHECK(IN(party, Here().engine.Initialize("127.0.0.1", {})) == Error{hixl::FAILED, "absent.sock"});
}

TEST_CASE("A second Initialize replaces the engine, unless it fails") {
  HixlNodes nodes({}, HixlNodes::kConnected);
  CHECK(IN(nodes.a, Here().engine.Initialize(Here().name, {})) == Error{hixl::FAILED, "16000"});
  CHECK(nodes.Reads(nodes.a));
  CHECK(IN(nodes.a, Here().engine.Initialize("127.0.0.1:16002", {})) == hixl::SUCCESS);
  CHECK(IN(nodes.a, Here().Move(hixl::READ)) == hixl::NOT_CONNECTED);
  CHECK(IN(nodes.b, Here().Connect()) == hixl::FAILED);
  CHECK(nodes.a_daemon().Links().links_size() == 0);
}

TEST_CASE("5, 6, 7: RegisterMem and DeregisterMem check their arguments") {
  HixlNodes nodes({}, HixlNodes::kStarted);
  static hixl::MemHandle handle;
  const auto add = [](uintptr_t address, size_t length, hixl::MemType type = hixl::MEM_DEVICE) {
    return Here().engine.RegisterMem({address, length}, type, handle);
  };
  Party& a = nodes.a;
  CHECK(IN(a, add(0, 64)) == Error{hixl::PARAM_INVALID, "null"});
  CHECK(IN(a, add(Here().buffer, 0)) == hixl::PARAM_INVALID);
  CHECK(IN(a, add(Here().buffer, SIZE_MAX)) == Error{hixl::PARAM_INVALID, "address space"});
  CHECK(IN(a, add(Here().buffer, 1, hixl::MemType{2})) == Error{hixl::PARAM_INVALID, "type 2"});

  CHECK(IN(a, add(Here().buffer, kHixlBytes)) == hixl::SUCCESS);
  CHECK(IN(a, handle == Here().handle).code == 1);
  CHECK(IN(a, add(Here().buffer + kHixlBytes / 2, kHixlBytes)) ==
        Error{hixl::PARAM_INVALID, "overlap"});
  CHECK(IN(a, add(Here().buffer + kHixlBytes, 64)) == hixl::SUCCESS);
  CHECK(IN(a, handle == Here().handle).code == 0);

  CHECK(IN(a, Here().engine.DeregisterMem(nullptr)) == hixl::PARAM_INVALID);
  CHECK(IN(a, Here().engine.DeregisterMem(Here().handle)) == hixl::SUCCESS);
  CHECK(IN(a, Here().engine.DeregisterMem(Here().handle)) == hixl::SUCCESS);
  CHECK(IN(a, add(Here().buffer + 8, 64)) == hixl::SUCCESS);
}

TEST_CASE("8: A time-out must be positive") {
  HixlNodes nodes({}, HixlNodes::kConnected);
  for (const int32_t timeout_ms : {0, -1}) {
    const Outcome outcome = IN(nodes.a, CallAllWithTimeout(app, timeout_ms));
    CHECK(outcome == Error{hixl::PARAM_INVALID, "timeout_in_millis"});
    CHECK(outcome.rets == Rets(6, hixl::PARAM_INVALID));
  }
  CHECK(nodes.Reads(nodes.a));
}

TEST_CASE("A forked child is turned away, and leaves its parent's engine alone") {
  HixlNodes nodes({}, HixlNodes::kConnected);
  CHECK(nodes.a.Run([](App&) {
    const pid_t child = fork();
    if (child == 0) {
      const Status status = Here().Move(hixl::READ);
      Here().engine.Finalize();
      _exit(status == hixl::FAILED ? 0 : 1);
    }
    int ending = -1;
    waitpid(child, &ending, 0);
    return ending;
  }) == hixl::SUCCESS);
  CHECK(nodes.Reads(nodes.a));
}

TEST_CASE("libcann_hixl leaves the choice of ACL to the program") {
  const Finished needed = Run({"ldd", BuildPath("lib/libcann_hixl.so")});
  CHECK_THAT(needed.out, Catch::Contains("libnpulink_cann") && !Catch::Contains("libacl_rt") &&
                             !Catch::Contains("libascendcl") && !Catch::Contains("libmetadef"));
}

TEST_CASE("The HIXL example runs when it is built like the vendor's samples") {
  const Daemon daemon;
  const Finished finished = Run({BuildPath("tests/hixl_read_old_abi")}, daemon.ClientEnvironment());
  INFO(finished);
  CHECK(finished.exit_code == 0);
  CHECK(finished.out == "read and verified 1048576 bytes\n");
}

}  // namespace
}  // namespace npulink::test
