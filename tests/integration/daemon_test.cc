// The life of npulinkd as a process: how it starts, idles, refuses to start and ends.

#include <sys/socket.h>
#include <sys/stat.h>

#include <chrono>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "npulink/endpoint.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/raw_session.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;
using Catch::Matchers::StartsWith;
using Strings = std::vector<std::string>;

// Compared with, so that a failure shows what there was.
const Strings kNone;

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

Strings FilesBeside(const std::string& socket) {
  return ListFolder(std::filesystem::path(socket).parent_path());
}

// Runs a daemon that must refuse to start and leave no file. Returns what it said.
std::string Refusal(int exit_code, const Strings& flags, const Environment& environment = {}) {
  const TempDir folder;
  Strings command = {ProgramPath("npulinkd"), "--socket", folder.Path("npulink.sock")};
  command.insert(command.end(), flags.begin(), flags.end());
  const Finished finished = Run(command, environment, kPatience);
  INFO(finished);
  CHECK(finished.exit_code == exit_code);
  CHECK(ListFolder(folder.path()).empty());
  return finished.err;
}

std::set<std::string> OpenFiles(pid_t pid) {
  std::set<std::string> files;
  for (const auto& entry :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", pid, "/fd"))) {
    std::error_code closed_meanwhile;
    files.insert(std::filesystem::read_symlink(entry, closed_meanwhile));
  }
  return files;
}

// The local addresses of a process's TCP and UDP sockets, in the kernel's hexadecimal.
Strings NetworkSockets(pid_t pid) {
  const std::string proc = absl::StrCat("/proc/", pid);
  const std::set<std::string> open_files = OpenFiles(pid);
  Strings addresses;
  for (const char* name : {"tcp", "tcp6", "udp", "udp6"}) {
    const std::string path = proc + "/net/" + name;
    const std::string table = std::filesystem::exists(path) ? ReadFile(path) : "";
    for (const absl::string_view row : absl::StrSplit(table, '\n', absl::SkipEmpty())) {
      const Strings columns = absl::StrSplit(row, ' ', absl::SkipEmpty());
      if (open_files.contains("socket:[" + columns.at(9) + "]")) addresses.push_back(columns[1]);
    }
  }
  return addresses;
}

uint64_t ResidentBytes(pid_t pid) {
  const Strings pages = absl::StrSplit(ReadFile(absl::StrCat("/proc/", pid, "/statm")), ' ');
  return std::stoull(pages.at(1)) * sysconf(_SC_PAGESIZE);
}

std::chrono::nanoseconds CpuTime(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  REQUIRE(clock_getcpuclockid(pid, &clock) == 0);
  REQUIRE(clock_gettime(clock, &time) == 0);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

TEST_CASE("Without a config the daemon is one node of eight devices, off the network") {
  const Daemon daemon;
  const v1::NodeInfo node = daemon.Status().node();
  CHECK(node.devices_size() == 8);
  CHECK(node.driver() == "host");
  CHECK(node.address().empty());

  const Session session = Unwrap(Session::Attach(daemon.socket()));
  const auto endpoint = Unwrap(Endpoint::Open(session, {.name = "127.0.0.1:26000"}));
  CHECK(NetworkSockets(daemon.pid()) == kNone);
}

TEST_CASE("With a config the daemon is the chosen node, and listens on its address alone") {
  const ClusterConfig config({.devices = 3});
  const Daemon daemon({"--config", config.path(), "--node-id", "1"});
  const v1::NodeInfo node = daemon.Status().node();
  CHECK(node.node_id() == 1);
  CHECK(node.devices_size() == 3);
  CHECK(node.address() == absl::StrCat("127.0.0.2:", config.control(1).port()));

  const Strings sockets = NetworkSockets(daemon.pid());
  CHECK_FALSE(sockets.empty());
  for (const std::string& address : sockets) {
    CHECK_THAT(address, StartsWith("0200007F:") || StartsWith("0000000000000000FFFF00000200007F:"));
  }
}

TEST_CASE("The environment names the socket and the config, and flags override it") {
  const TempDir folder;
  const ClusterConfig config({.nodes = 1, .devices = 3});
  const std::string socket = folder.Path("npulink.sock");
  Strings command = {ProgramPath("npulinkd")};
  Environment environment = {{"NPULINK_SOCKET", socket}, {"RESOURCE_CONFIG_PATH", config.path()}};
  if (GENERATE(false, true)) {
    command.insert(command.end(), {"--socket", socket, "--config", config.path()});
    for (auto& [name, value] : environment) value = folder.Path("overridden");
  }
  const Process daemon(command, environment);
  WaitUntilServing(daemon, socket);
  CHECK(Unwrap(Session::Attach(socket)).devices().size() == 3);
}

TEST_CASE("Only the daemon's user and group may use its sockets") {
  const Daemon daemon;
  for (const std::string& path : {daemon.socket(), daemon.socket() + ".fd"}) {
    struct stat info {};
    REQUIRE(stat(path.c_str(), &info) == 0);
    CHECK(info.st_mode == (S_IFSOCK | 0660));
  }
}

TEST_CASE("SIGTERM ends a daemon that has clients and links, and leaves no file") {
  const Cluster cluster;
  const std::string name = Cluster::Ip(0) + ":26000";
  const auto server = Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[0].socket())),
                                            {.cluster_id = 1, .name = name}));
  const auto client =
      Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[1].socket())), {.cluster_id = 2}));
  REQUIRE_OK(client->Link({{.cluster_id = 1, .name = name}}, kPatience).at(0));

  const int first = GENERATE(0, 1);
  for (const int node : {first, 1 - first}) {
    CHECK(cluster[node].Stop() == 0);
    CHECK(FilesBeside(cluster[node].socket()) == kNone);
  }
}

TEST_CASE("A call that outlives its connection leaves no descriptor behind") {
  const Daemon daemon;
  const RawSession session(daemon);
  v1::OpenEndpointRequest endpoint;
  endpoint.set_endpoint(1);
  REQUIRE_OK(session.Call<v1::OpenEndpointResponse>(endpoint));
  constexpr uint64_t kHandle = uint64_t{1} << 32;
  v1::OpenChannelsRequest lonely;
  lonely.set_endpoint(1);
  lonely.set_timeout_ms(3'600'000);
  lonely.add_channels()->set_handle(kHandle);
  REQUIRE_OK(session.Call<v1::OpenChannelsResponse>(lonely));
  const std::set<std::string> before = OpenFiles(daemon.pid());
  const auto has_new_file = [&] { return !std::ranges::includes(before, OpenFiles(daemon.pid())); };

  v1::GetChannelStatusRequest wait;
  wait.set_session(session.token);
  wait.add_handles(kHandle);
  wait.set_wait_ms(3'600'000);
  v1::GetChannelStatusResponse response;
  REQUIRE(absl::IsDeadlineExceeded(Unwrap(internal::Control::Connect(daemon.socket()))
                                       ->Call(wait, response, std::chrono::seconds(1))));

  v1::CloseEndpointRequest close;
  close.set_endpoint(1);
  REQUIRE_OK(session.Call<v1::CloseEndpointResponse>(close));
  CHECK(Eventually([&] { return !has_new_file(); }));
}

TEST_CASE("SIGINT ends the daemon as SIGTERM does") {
  const TempDir folder;
  const std::string socket = folder.Path("npulink.sock");
  const Process daemon({ProgramPath("npulinkd"), "--socket", socket});
  WaitUntilServing(daemon, socket);
  daemon.Signal(SIGINT);
  CHECK(daemon.Wait() == 0);
  CHECK(FilesBeside(socket) == kNone);
}

TEST_CASE("A new daemon takes over the sockets and the port of a killed one") {
  const Cluster cluster({.nodes = 1});
  Daemon& daemon = cluster[0];
  daemon.Kill();
  REQUIRE(std::filesystem::is_socket(daemon.socket()));

  daemon.Restart();
  CHECK(daemon.Status().pid() == daemon.pid());
  CHECK_OK(Session::Attach(daemon.socket()).status());
}

TEST_CASE("A second daemon refuses a live socket by name, and the first is unharmed") {
  const Daemon first;
  const bool frozen = GENERATE(false, true);
  if (frozen) first.Freeze();
  const Finished second = Run({ProgramPath("npulinkd"), "--socket", first.socket()}, {}, kPatience);
  first.Thaw();

  CHECK(second.exit_code == kFailed);
  CHECK_THAT(second.err, Contains(first.socket()));
  CHECK(first.Status().pid() == first.pid());
  CHECK_OK(Session::Attach(first.socket()).status());
}

TEST_CASE("A file that is not a socket is never replaced by one") {
  const TempDir folder;
  const std::string path = folder.Write(GENERATE("npulink.sock", "npulink.sock.fd"), "notes");
  const Finished finished =
      Run({ProgramPath("npulinkd"), "--socket", folder.Path("npulink.sock")}, {}, kPatience);
  CHECK(finished.exit_code != 0);
  CHECK_THAT(finished.err, Contains(path));
  CHECK(ReadFile(path) == "notes");
}

TEST_CASE("A socket path that is too long is refused, not cut short") {
  const TempDir folder;
  const std::string path = folder.Path(std::string(120, 's'));
  const Finished finished = Run({ProgramPath("npulinkd"), "--socket", path}, {}, kPatience);
  CHECK(finished.exit_code != 0);
  CHECK_THAT(finished.err, Contains(path));
  CHECK(ListFolder(folder.path()) == kNone);
}

TEST_CASE("A taken control port is refused by name") {
  const ClusterConfig config({.nodes = 1});
  const Strings flags = {"--config", config.path()};
  const std::string address = absl::StrCat("127.0.0.1:", config.control(0).port());

  SECTION("taken by another program") {
    REQUIRE(listen(config.control(0).socket(), 1) == 0);
    CHECK_THAT(Refusal(kFailed, flags), Contains(address));
  }
  SECTION("taken by another daemon") {
    const Daemon first(flags);
    CHECK_THAT(Refusal(kFailed, flags), Contains(address));
  }
}

TEST_CASE("A bad flag is refused by name") {
  const auto [flags, named] = GENERATE(table<Strings, std::string>({
      {Strings{"--sokcet", "x"}, "--sokcet"},
      {Strings{"stray"}, "stray"},
      {Strings{"--config"}, "--config"},
      {Strings{"--node-id", "first"}, "--node-id"},
      {Strings{"--node-id", "5"}, "no node 5"},
      {Strings{"--driver", "abacus"}, "abacus"},
      {Strings{"--io-threads", "0"}, "--io-threads"},
      {Strings{"--io-threads", "1000000"}, "--io-threads"},
      {Strings{"--copy-threads", "-1"}, "--copy-threads"},
  }));
  CHECK_THAT(Refusal(kBadInput, flags), Contains(named));
}

TEST_CASE("A bad config is refused with its path and the cause") {
  const auto cluster_of = [](const std::string& nodes) {
    return R"({"cluster": [{"cluster_nodes": [)" + nodes + "]}]}";
  };
  const auto node = [](int id, int port) {
    return absl::StrCat(R"({"node_type": "host", "ipaddr": "127.0.0.1", "item_list": [], )",
                        R"("node_id": )", id, R"(, "port": )", port, "}");
  };
  const auto [text, cause] = GENERATE_COPY(table<std::string, std::string>({
      {"", "syntax"},
      {"{\n\"cluster\": [\n", ":3"},
      {std::string(1'000'000, '['), ":1:"},
      {"{}", "cluster"},
      {cluster_of(""), "cluster"},
      {cluster_of(node(0, 70000)), "cluster[0].cluster_nodes[0].port"},
      {cluster_of(node(0, 1) + "," + node(0, 2)), "cluster[0].cluster_nodes[1].node_id"},
  }));
  const TempDir folder;
  const std::string path = folder.Write("numa_config.json", text);
  CHECK_THAT(Refusal(kBadInput, {"--config", path}), Contains(path) && Contains(cause));
}

TEST_CASE("A config that is missing, a folder or endless is refused by name") {
  const TempDir folder;
  for (const std::string& path : Strings{folder.Path("absent.json"), folder.path(), "/dev/zero"}) {
    CHECK_THAT(Refusal(kBadInput, {}, {{"RESOURCE_CONFIG_PATH", path}}), Contains(path));
  }
}

TEST_CASE("When several nodes could be this host, the daemon lists them and says how to choose") {
  const ClusterConfig config;
  CHECK_THAT(Refusal(kBadInput, {"--config", config.path()}),
             Contains("127.0.0.1") && Contains("127.0.0.2") && Contains("--node-id"));
}

TEST_CASE("An idle daemon takes under 40 MB and a thousandth of a core") {
#ifdef __SANITIZE_ADDRESS__
  SKIP_TEST("the footprint of a sanitizer build says nothing of the product's");
#endif
  const Cluster cluster({.nodes = 1});
  const pid_t pid = cluster[0].pid();
  const Session session = Unwrap(Session::Attach(cluster[0].socket()));

  // The first window may still hold the end of start-up.
  constexpr std::chrono::microseconds kWindow = std::chrono::seconds(2);
  std::chrono::nanoseconds used{};
  const bool quiet = Eventually([&] {
    const std::chrono::nanoseconds before = CpuTime(pid);
    std::this_thread::sleep_for(kWindow);
    used = CpuTime(pid) - before;
    return used < kWindow / 1000;
  });
  CAPTURE(used.count());
  CHECK(quiet);
  CHECK(ResidentBytes(pid) < 40'000'000);
}

}  // namespace
}  // namespace npulink::test
