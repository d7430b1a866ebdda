// Daemons on the ascend driver, and applications whose own ACL is the stand-in.

#include <acl/acl.h>
#include <dlfcn.h>
#include <llm_datadist/llm_datadist.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "config/product.h"
#include "npulink/endpoint.h"
#include "npulink/stream.h"
#include "npulink/v1/operator.pb.h"
#include "tests/support/child.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

namespace dd = llm_datadist;
using Catch::Contains;
using Strings = std::vector<std::string>;
using Words = std::vector<uint32_t>;

constexpr size_t kBlocks = 8;
constexpr size_t kBlockWords = 50'000;
constexpr size_t kBlockBytes = kBlockWords * sizeof(uint32_t);
constexpr size_t kTensorBytes = kBlocks * kBlockBytes;
constexpr uint32_t kTensors = 2;
constexpr uint64_t kServer = 1;
constexpr uint64_t kClient = 2;

void Must(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}
void Must(const absl::Status& status) { Must(status.ok(), status.ToString().c_str()); }
template <typename T>
T Value(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

Words Block(uint64_t cluster, size_t tensor, size_t block) {
  Words words(kBlockWords);
  std::iota(words.begin(), words.end(),
            ((cluster * kTensors + tensor) * kBlocks + block) * kBlockWords);
  return words;
}

// The client pulls the first blocks into the second, then pushes the third into the fourth.
const std::vector<uint64_t> kPullFrom = {6, 1, 2};
const std::vector<uint64_t> kPullTo = {0, 4, 5};
const std::vector<uint64_t> kPushFrom = {7, 2};
const std::vector<uint64_t> kPushTo = {3, 4};

// One party. Its arguments are its cluster id, device, kind of memory and the server's IP.
class Application {
 public:
  explicit Application(const Strings& arguments)
      : cluster_(std::stoi(arguments[0])),
        device_(std::stoi(arguments[1])),
        kind_(arguments[2]),
        ip_(arguments[3]) {
    Must(aclInit(nullptr) == 0, "aclInit");
  }

  void RunNative() {
    Must(aclrtSetDevice(device_) == 0, "aclrtSetDevice");
    void* const own = CurrentContext();
    {
      const Session session = Value(Session::Attach());
      const auto endpoint =
          Value(Endpoint::Open(session, {device_, cluster_, serves() ? ip_ + ":26000" : ""}));
      const bool allocates = kind_ == "allocated" || kind_ == "shared";
      Lay(allocates ? Value(session.Allocate(on_device() ? device_ : kHostMemory,
                                             kTensors * kTensorBytes))
                    : OwnMemory());
      Must(endpoint->RegisterCache(1, {tensors_, kBlocks, kBlockBytes}));
      if (!serves()) {
        const auto of = [](const std::vector<uint64_t>& blocks) {
          return std::vector<Blocks>{{1, 0, kTensors, blocks, 0, kBlockBytes}};
        };
        using List = absl::Span<const Blocks>;
        Must(endpoint->Link({{kServer, ip_ + ":26000"}}, kPatience).at(0));
        Must(endpoint->Pull(kServer, List(of(kPullFrom)), List(of(kPullTo)), kPatience));
        Must(endpoint->Push(kServer, List(of(kPushFrom)), List(of(kPushTo)), kPatience));
      }
      Compare();
    }
    Must(CurrentContext() == own, "the thread's context has changed");
    Must(vendor_memory_ == nullptr || aclrtFree(vendor_memory_) == 0, "aclrtFree");
  }

  void RunDataDist() {
    dd::LlmDataDist datadist(cluster_, serves() ? dd::LlmRole::kPrompt : dd::LlmRole::kDecoder);
    std::map<dd::AscendString, dd::AscendString> options = {
        {dd::OPTION_DEVICE_ID, absl::StrCat(device_).c_str()}};
    if (serves()) options[dd::OPTION_LISTEN_IP_INFO] = (ip_ + ":26000").c_str();
    // It selects the device in the application's ACL.
    Must(datadist.Initialize(options) == 0, "Initialize");
    dd::Cache cache{};
    dd::CacheDesc description{};
    description.num_tensors = kTensors;
    description.data_type = dd::DT_INT32;
    description.shape = {kBlocks, kBlockWords};
    if (kind_ == "allocated") {
      Must(datadist.AllocateCache(description, cache) == 0, "AllocateCache");
      Lay(reinterpret_cast<void*>(cache.tensor_addrs[0]));
    } else {
      Lay(OwnMemory());
      cache.cache_desc = description;
      for (void* tensor : tensors_) cache.tensor_addrs.push_back(uintptr_t(tensor));
      Must(datadist.RegisterKvCache(description,
                                    {cache.tensor_addrs.begin(), cache.tensor_addrs.end()}, {},
                                    cache.cache_id) == 0,
           "RegisterKvCache");
    }
    if (!serves()) {
      dd::ClusterInfo server{};
      server.remote_cluster_id = kServer;
      server.remote_ip_infos = {{ip_.c_str(), 26000, {}}};
      std::vector<dd::Status> results;
      Must(datadist.LinkLlmClusters({server}, results) == 0, "LinkLlmClusters");
      const dd::CacheIndex remote{kServer, 1, 0, {}};
      Must(datadist.PullKvBlocks(remote, cache, kPullFrom, kPullTo) == 0, "PullKvBlocks");
      Must(datadist.PushKvBlocks(cache, remote, kPushFrom, kPushTo) == 0, "PushKvBlocks");
      Must(datadist.UnlinkLlmClusters({server}, results) == 0, "UnlinkLlmClusters");
    }
    Compare();
    datadist.Finalize();
    Must(vendor_memory_ == nullptr || aclrtFree(vendor_memory_) == 0, "aclrtFree");
  }

 private:
  bool serves() const { return cluster_ == kServer; }
  bool on_device() const { return kind_ == "vendor" || kind_ == "allocated"; }

  static aclrtContext CurrentContext() {
    aclrtContext context = nullptr;
    Must(aclrtGetCurrentContext(&context) == 0, "aclrtGetCurrentContext");
    return context;
  }

  void* OwnMemory() {
    if (!on_device()) {
      private_memory_.resize(kTensors * kBlocks * kBlockWords);
      return private_memory_.data();
    }
    // Tensors lie inside a larger allocation, as with a framework's caching allocator.
    constexpr size_t kLead = 512;
    Must(aclrtMalloc(&vendor_memory_, 4 << 20, ACL_MEM_MALLOC_HUGE_FIRST) == 0, "aclrtMalloc");
    return static_cast<char*>(vendor_memory_) + kLead;
  }

  char* At(size_t tensor, size_t block) const {
    return static_cast<char*>(tensors_[tensor]) + block * kBlockBytes;
  }

  void Move(void* to, const void* from, aclrtMemcpyKind kind) const {
    Must(aclrtMemcpy(to, kBlockBytes, from, kBlockBytes,
                     on_device() ? kind : ACL_MEMCPY_HOST_TO_HOST) == 0,
         "aclrtMemcpy");
  }

  void Lay(void* memory) {
    for (size_t tensor = 0; tensor < kTensors; ++tensor) {
      tensors_.push_back(static_cast<char*>(memory) + tensor * kTensorBytes);
      for (size_t block = 0; block < kBlocks; ++block) {
        Move(At(tensor, block), Block(cluster_, tensor, block).data(), ACL_MEMCPY_HOST_TO_DEVICE);
      }
    }
  }

  // The server first waits for the end of its input.
  void Compare() const {
    if (serves()) {
      std::cout << "ready\n";
      std::cin.get();
    }
    const auto& [from, to] = serves() ? std::tie(kPushFrom, kPushTo) : std::tie(kPullFrom, kPullTo);
    Words found(kBlockWords);
    for (size_t tensor = 0; tensor < kTensors; ++tensor) {
      for (size_t block = 0; block < kBlocks; ++block) {
        Move(found.data(), At(tensor, block), ACL_MEMCPY_DEVICE_TO_HOST);
        const size_t i = std::ranges::find(to, block) - to.begin();
        Must(found == (i < to.size() ? Block(kServer + kClient - cluster_, tensor, from[i])
                                     : Block(cluster_, tensor, block)),
             "a block differs");
      }
    }
  }

  const uint64_t cluster_;
  const int device_;
  const std::string kind_;
  const std::string ip_;
  void* vendor_memory_ = nullptr;
  Words private_memory_;
  std::vector<void*> tensors_;
};

const ChildProgram kNative("native", [](const Strings& arguments) {
  Application(arguments).RunNative();
  return 0;
});
const ChildProgram kDataDist("datadist", [](const Strings& arguments) {
  Application(arguments).RunDataDist();
  return 0;
});

// The daemons find npulink's own ACL first, beside their other libraries, and must pass it over.
Strings OnStandIn() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment yet.
  setenv("ASCEND_HOME_PATH", BuildPath("tests/stand_in").c_str(), 1);
  setenv("LD_LIBRARY_PATH", BuildPath("lib").c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
  return {"--driver", "ascend"};
}

uint64_t UsedBytes(const Daemon& daemon) {
  const v1::GetStatusResponse status = daemon.Status();
  uint64_t bytes = 0;
  for (const v1::DeviceInfo& device : status.node().devices()) bytes += device.used_bytes();
  return bytes;
}

// The server is on physical device 0. The client calls physical device 2 its device 0.
void Exchange(const ChildProgram& program, const Cluster& cluster, int server_node,
              const std::string& server_kind, const std::string& client_kind,
              Environment environment = {}) {
  CAPTURE(server_node, server_kind, client_kind);
  const std::string ip = Cluster::Ip(server_node);
  environment["LD_LIBRARY_PATH"] = BuildPath("tests/stand_in/lib64");
  environment["NPULINK_SOCKET"] = cluster[server_node].socket();
  Process server(program.Command({absl::StrCat(kServer), "0", server_kind, ip}), environment);
  REQUIRE(server.ReadLine() == "ready");
  environment["NPULINK_SOCKET"] = cluster[0].socket();
  environment["ASCEND_RT_VISIBLE_DEVICES"] = "2,1";
  const Finished client =
      Run(program.Command({absl::StrCat(kClient), "0", client_kind, ip}), environment);
  INFO(client);
  REQUIRE(client.exit_code == 0);
  server.CloseInput();
  REQUIRE(server.Wait() == 0);
  CHECK_THAT(client.err + server.Stderr() + cluster[0].Log() + cluster[server_node].Log(),
             !Contains("stand-in:"));
  CHECK(Eventually([&] { return UsedBytes(cluster[0]) + UsedBytes(cluster[server_node]) == 0; }));
}

TEST_CASE("The native library moves every kind of memory on the ascend driver") {
  const Cluster cluster({.devices = 4, .flags = OnStandIn()});
  for (const int node : {0, 1}) {
    for (const char* kind : {"vendor", "allocated", "shared", "private"}) {
      Exchange(kNative, cluster, node, "vendor", kind);
    }
    Exchange(kNative, cluster, node, "private", "allocated");
  }
}

TEST_CASE("LLM-DataDist moves device memory beside the application's own ACL") {
  const Cluster cluster({.devices = 4, .flags = OnStandIn()});
  for (const int node : {0, 1}) {
    Exchange(kDataDist, cluster, node, "vendor", "allocated");
    Exchange(kDataDist, cluster, node, "allocated", "vendor");
  }
}

TEST_CASE("A runtime without pointer queries still shares its memory") {
  const Cluster cluster({.nodes = 1, .devices = 4, .flags = OnStandIn()});
  for (const char* kind : {"vendor", "private"}) {
    Exchange(kNative, cluster, 0, "vendor", kind,
             {{"STAND_IN_LACKS", "aclrtPointerGetAttributes aclrtMemGetAddressRange"}});
  }
}

TEST_CASE("The daemon lets go of a dead application's device memory") {
  const Daemon daemon(OnStandIn());
  const std::string ip = Cluster::Ip(0);
  Process server(kNative.Command({absl::StrCat(kServer), "1", "vendor", ip}),
                 {{"NPULINK_SOCKET", daemon.socket()},
                  {"LD_LIBRARY_PATH", BuildPath("tests/stand_in/lib64")}});
  REQUIRE(server.ReadLine() == "ready");
  CHECK(daemon.Status().node().devices(1).used_bytes() == 4 << 20);
  server.Kill();
  CHECK(Eventually([&] { return UsedBytes(daemon) == 0; }));
  CHECK_THAT(daemon.Log(), !Contains("stand-in:"));
}

TEST_CASE("Unregistered device memory is fenced and can be freed, even under a transfer") {
  const Cluster cluster({.devices = 4, .flags = OnStandIn()});
  const int node = GENERATE(0, 1);
  CAPTURE(node);
  constexpr size_t kBytes = 8 << 20;
  const std::string name = Cluster::Ip(node) + ":26000";
  const Session far = Unwrap(Session::Attach(cluster[node].socket()));
  const auto server = Unwrap(Endpoint::Open(far, {1, kServer, name}));
  const auto client =
      Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[0].socket())), {0, kClient}));
  REQUIRE_OK(client->Link({{kServer, name}}, kPatience).at(0));
  void* const source = Unwrap(far.Allocate(1, kBytes));
  Unwrap(server->RegisterRegion(source, kBytes));
  void* destination = nullptr;
  REQUIRE(aclrtSetDevice(0) == 0);
  REQUIRE(aclrtMalloc(&destination, kBytes, ACL_MEM_MALLOC_HUGE_FIRST) == 0);
  CHECK(absl::IsInvalidArgument(client->RegisterRegion(destination, kBytes + 1).status()));
  const RegionId region = Unwrap(client->RegisterRegion(destination, kBytes));

  std::atomic<int> pulls = 0;
  const std::jthread puller([&](const std::stop_token& stop) {
    const std::vector<Range> from = {{reinterpret_cast<uintptr_t>(source), kBytes}};
    const std::vector<Range> to = {{reinterpret_cast<uintptr_t>(destination), kBytes}};
    while (
        !stop.stop_requested() &&
        client->Pull(kServer, absl::MakeConstSpan(from), absl::MakeConstSpan(to), kPatience).ok()) {
      ++pulls;
    }
    pulls = -1;
  });
  REQUIRE(Eventually([&] { return pulls > 0; }));
  REQUIRE_OK(client->UnregisterRegion(region));
  REQUIRE(aclrtMemset(destination, kBytes, 'c', kBytes) == 0);
  REQUIRE(Eventually([&] { return pulls < 0; }));
  std::string bytes(kBytes, '\0');
  REQUIRE(aclrtMemcpy(bytes.data(), kBytes, destination, kBytes, ACL_MEMCPY_DEVICE_TO_HOST) == 0);
  CHECK(bytes.find_first_not_of('c') == std::string::npos);
  // It is refused unless the daemon had closed the key, and then the library.
  CHECK(aclrtFree(destination) == 0);
}

TEST_CASE("Only the registered bytes of a page or a heap can be reached") {
  const Daemon daemon(OnStandIn());
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  const auto endpoint = Unwrap(Endpoint::Open(session, {}));
  // Small ones share a page, and the runtime gives a whole GiB as a large one's range.
  const auto [bytes, policy] =
      GENERATE(table<size_t, aclrtMemMallocPolicy>({{1000, ACL_MEM_MALLOC_HUGE_FIRST},
                                                    {1000, ACL_MEM_MALLOC_NORMAL_ONLY},
                                                    {600 << 20, ACL_MEM_MALLOC_HUGE_FIRST}}));
  REQUIRE(aclrtSetDevice(0) == 0);
  void* neighbour = nullptr;
  void* memory = nullptr;
  REQUIRE(aclrtMalloc(&neighbour, 1000, policy) == 0);
  REQUIRE(aclrtMalloc(&memory, bytes, policy) == 0);
  REQUIRE(aclrtMemset(memory, bytes, 'm', 1000) == 0);
  Unwrap(endpoint->RegisterRegion(memory, bytes));
  auto* const host = static_cast<char*>(Unwrap(session.Allocate(kHostMemory, 1000)));
  Unwrap(endpoint->RegisterRegion(host, 1000));
  const auto fetch = [&](uintptr_t address) {
    const std::vector<Range> from = {{address, 1000}};
    const std::vector<Range> to = {{reinterpret_cast<uintptr_t>(host), 1000}};
    return endpoint->Copy(absl::MakeConstSpan(from), absl::MakeConstSpan(to), kPatience);
  };
  CHECK_OK(fetch(reinterpret_cast<uintptr_t>(memory)));
  CHECK(std::string(host, 1000) == std::string(1000, 'm'));
  CHECK_FALSE(fetch(reinterpret_cast<uintptr_t>(neighbour)).ok());
  CHECK_FALSE(fetch(reinterpret_cast<uintptr_t>(memory) + bytes - 999).ok());
}

TEST_CASE("A SoC name gives its product") {
  const auto [soc, product] = GENERATE(table<std::string, std::string>({
      {"Ascend950PR_9579", "atlas-350"},
      {"Ascend910_9362", "a3"},
      {"Ascend910B2C", "a2-inference"},
      {"Ascend910B", "training"},
      {"Ascend910ProB", "training"},
      {"Ascend310B4", "200i-a2"},
      {"Ascend310P3", "inference"},
      {"Abacus", "any"},
  }));
  CHECK(std::string(config::Product::OfSoc(soc).name) == product);
}

TEST_CASE("Devices and product come from the runtime, unless the operator names them") {
  Strings flags = OnStandIn();
  const v1::NodeInfo node = Daemon(flags).Status().node();
  CHECK(node.driver() == "ascend");
  CHECK(node.product() == "a3");
  CHECK(node.soc_name() == "Ascend910_9382");
  REQUIRE(node.devices_size() == 4);
  CHECK(node.devices(3).total_bytes() == 1 << 30);

  flags.insert(flags.end(), {"--product", "training"});
  CHECK(Daemon(flags).Status().node().product() == "training");

  const ClusterConfig too_many({.devices = 5});
  const TempDir folder;
  const Finished refused = Run({ProgramPath("npulinkd"), "--driver", "ascend", "--config",
                                too_many.path(), "--node-id", "0", "--socket", folder.Path("s")});
  CHECK(refused.exit_code == 2);
  CHECK_THAT(refused.err, Contains("device_id 4"));
}

TEST_CASE("Without the vendor's library the daemon says what it looked for") {
  const TempDir folder;
  const Finished refused =
      Run({ProgramPath("npulinkd"), "--driver", "ascend", "--socket", folder.Path("s")},
          {{"ASCEND_HOME_PATH", folder.Path("cann")}, {"LD_LIBRARY_PATH", BuildPath("lib")}});
  CHECK(refused.exit_code == 1);
  CHECK_THAT(refused.err, Contains("libacl_rt.so: that is npulink's own") &&
                              Contains("libascendcl.so: that is npulink's own") &&
                              Contains(folder.Path("cann/lib64/libacl_rt.so")) &&
                              Contains("ASCEND_HOME_PATH"));
}

TEST_CASE("Streams work on device memory, and what cannot work is refused") {
  const Daemon daemon(OnStandIn());
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  auto* const first = static_cast<uint64_t*>(Unwrap(session.Allocate(0, kBlockBytes)));
  auto* const lone = static_cast<uint64_t*>(Unwrap(session.Allocate(3, kBlockBytes)));
  auto* const host = static_cast<uint64_t*>(Unwrap(session.Allocate(kHostMemory, kBlockBytes)));
  const Stream stream = Unwrap(Context::Create(session, 0)).default_stream();
  REQUIRE_OK(stream.Fill(first, 0x11, kBlockBytes));
  REQUIRE_OK(stream.WriteValue(first + 1, 40));
  REQUIRE_OK(stream.AddValue(first + 1, 2));
  REQUIRE_OK(stream.WaitValue(first + 1, Comparison::kEqual, 42));
  REQUIRE_OK(stream.Copy(lone, first, kBlockBytes));
  REQUIRE_OK(stream.Copy(host, lone, kBlockBytes));
  REQUIRE_OK(stream.Synchronize(kPatience));
  std::vector<uint64_t> expected(kBlockBytes / sizeof(uint64_t), 0x1111111111111111);
  expected[1] = 42;
  CHECK(std::memcmp(host, expected.data(), kBlockBytes) == 0);

  const auto endpoint = Unwrap(Endpoint::Open(session, {}));
  const auto registered = [&](uint64_t* memory, uint64_t bytes) {
    Unwrap(endpoint->RegisterRegion(memory, bytes));
    return Range{reinterpret_cast<uintptr_t>(memory), bytes};
  };
  const std::vector<Range> mixed = {registered(first, 8), registered(expected.data(), 8)};
  const std::vector<Range> plain = {registered(host, 16)};
  const absl::Status refusal =
      endpoint->Copy(absl::MakeConstSpan(mixed), absl::MakeConstSpan(plain), kPatience);
  CHECK_THAT(refusal.ToString(), Contains("cannot mix device memory with private host memory"));
  CHECK(absl::IsResourceExhausted(session.Allocate(0, size_t{2} << 30).status()));
  CHECK_THAT(daemon.Log(), !Contains("stand-in:"));
}

// Prints what npulink's own ACL says to a copy from device memory.
const ChildProgram kOwnAcl("own-acl", [](const Strings& /*arguments*/) {
  void* const library = dlopen(BuildPath("lib/libascendcl.so").c_str(), RTLD_NOW);
  Must(library != nullptr, "dlopen");
  const auto copy = reinterpret_cast<decltype(&aclrtMemcpy)>(dlsym(library, "aclrtMemcpy"));
  const auto cause = reinterpret_cast<const char* (*)()>(dlsym(library, "aclGetRecentErrMsg"));
  const void* const memory = Value(Value(Session::Default()).Allocate(0, 1));
  char byte = 0;
  const aclError code = copy(&byte, 1, memory, 1, ACL_MEMCPY_DEVICE_TO_HOST);
  std::cout << code << ' ' << cause() << '\n';
  return 0;
});

TEST_CASE("npulink's own ACL refuses to touch real device memory") {
  const Daemon daemon(OnStandIn());
  const Finished finished =
      Run(kOwnAcl.Command(), {{"NPULINK_SOCKET", daemon.socket()},
                              {"LD_LIBRARY_PATH", BuildPath("tests/stand_in/lib64")}});
  INFO(finished);
  CHECK_THAT(finished.out, Contains("207000 ") && Contains("link CANN's ACL"));
}

}  // namespace
}  // namespace npulink::test
