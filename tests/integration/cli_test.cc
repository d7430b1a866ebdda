#include <rapidjson/document.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/harness/harness.h"
#include "npulink/endpoint.h"
#include "npulink/v1/operator.pb.h"
#include "tests/support/child.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;
using Words = std::vector<std::string>;

Words Npulink(Words arguments) {
  arguments.insert(arguments.begin(), ProgramPath("npulink"));
  return arguments;
}

Finished Expect(int exit_code, const Words& arguments, const Environment& environment = {}) {
  Finished finished = Run(Npulink(arguments), environment);
  CAPTURE(arguments, finished);
  REQUIRE(finished.exit_code == exit_code);
  return finished;
}

bool IsPrintableAscii(absl::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

// Also checks that the output is plain ASCII within 80 columns.
std::string TextOf(const Words& arguments, const Environment& environment = {}) {
  std::string text = Expect(0, arguments, environment).out;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    CAPTURE(line);
    CHECK(line.size() <= 80);
    CHECK(IsPrintableAscii(line));
  }
  return text;
}

rapidjson::Document JsonOf(Words arguments, const Environment& environment = {}) {
  arguments.emplace_back("--json");
  rapidjson::Document json;
  REQUIRE_FALSE(json.Parse(Expect(0, arguments, environment).out.c_str()).HasParseError());
  return json;
}

template <typename Type>
Type Field(const rapidjson::Value& object, const char* name) {
  CAPTURE(name);
  REQUIRE((object.IsObject() && object.HasMember(name)));
  REQUIRE(object[name].Is<Type>());
  return object[name].Get<Type>();
}

std::string Text(const rapidjson::Value& object, const char* name) {
  return Field<const char*>(object, name);
}

// One run of demo or bench, whose files and processes can be told from all others by their $TMPDIR.
class Sandbox {
 public:
  Environment environment() const { return {{"TMPDIR", folder_.path()}}; }

  // Their command lines.
  std::map<pid_t, std::string> Processes() const {
    std::map<pid_t, std::string> found;
    for (const std::string& name : ListFolder("/proc")) {
      if (pid_t pid = 0; absl::SimpleAtoi(name, &pid) &&
                         absl::StrContains(Read(pid, "environ"), "TMPDIR=" + folder_.path())) {
        found[pid] = Read(pid, "cmdline");
      }
    }
    return found;
  }

  // Waits for the decode process to have memory, then gives the first process that has `word`.
  pid_t WaitFor(const std::string& word) const {
    const auto find = [&](const std::string& wanted) {
      for (const auto& [pid, command] : Processes()) {
        if (absl::StrContains(command, wanted)) return pid;
      }
      return 0;
    };
    REQUIRE(Eventually([&] { return absl::StrContains(Read(find("decode"), "maps"), "memfd:"); }));
    const pid_t pid = find(word);
    REQUIRE(pid > 0);
    return pid;
  }

  bool IsEmpty() const { return Processes().empty() && ListFolder(folder_.path()).empty(); }

 private:
  // Empty if the process has ended.
  static std::string Read(pid_t pid, const char* file) {
    std::string text;
    std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/", file)), text, '\xff');
    return text;
  }

  TempDir folder_;
};

TEST_CASE("the help names every command and fits 80 columns") {
  const std::string help = TextOf({"--help"});
  for (const std::string command : {"bench", "demo", "links", "status", "unlink"}) {
    CHECK_THAT(help, Contains("  " + command + " "));
    CHECK_THAT(TextOf({command, "--help"}), Contains("--json"));
  }
  CHECK_THAT(TextOf({"--version"}), Catch::Matches("npulink \\d+\\.\\d+\\.\\d+\n"));
}

TEST_CASE("bad input exits with 2 and names the cause") {
  const auto [arguments, cause] = GENERATE(table<Words, std::string>({
      {Words{}, "name a command"},
      {Words{"stats"}, "stats"},
      {Words{"status", "--jsno"}, "--jsno"},
      {Words{"status", "--socket", std::string(200, 'x')}, "xxxx"},
      {Words{"unlink"}, "ID is required"},
      {Words{"unlink", "first"}, "ID must be a whole number"},
      {Words{"unlink", "18446744073709551616"}, "ID must be a whole number"},
      {Words{"bench", "--workload", "r2"}, "r1, glm5 or a block size"},
      {Words{"bench", "--workload", "583"}, "584 to 2097152"},
      {Words{"bench", "--workload", "2097153"}, "584 to 2097152"},
      {Words{"bench", "--transport", "udp"}, "must be shm or tcp or roce, not 'udp'"},
      {Words{"bench", "--memory", "\x1b[2J"}, "not '\\x1b[2J'"},
      {Words{"bench", "--op", ""}, "--op"},
      {Words{"bench", "--runs", "0"}, "from 1 to 1000"},
      {Words{"demo", "--pool-mib", "34"}, "at least 35 MiB"},
  }));
  const TempDir folder;
  const Finished finished = Expect(2, arguments, {{"NPULINK_SOCKET", folder.Path("absent.sock")}});
  CHECK(finished.out.empty());
  CHECK_THAT(finished.err, Contains(cause));
}

TEST_CASE("the socket is --socket, else the variable, and a missing daemon exits with 1") {
  const Daemon daemon;
  const TempDir folder;
  const Environment absent = {{"NPULINK_SOCKET", folder.Path("absent.sock")}};
  for (const Words& command : {Words{"status"}, Words{"links", "--json"}, Words{"unlink", "1"}}) {
    const Finished finished = Expect(1, command, absent);
    CHECK(finished.out.empty());
    CHECK_THAT(finished.err, Contains("absent.sock"));
  }
  CHECK(TextOf({"links", "--socket", daemon.socket()}, absent) == "No links.\n");
  CHECK(TextOf({"--socket", daemon.socket(), "links", "--json"}, absent) == "[]\n");
}

TEST_CASE("status and links show a live link, and unlink removes this end of it") {
  constexpr uint64_t kLongestId = 18'446'744'073'709'551'615U;
  const Cluster cluster;
  const std::string name = Cluster::Ip(0) + ":26000";
  const auto prefill = Unwrap(Endpoint::Open(Unwrap(Session::Attach(cluster[0].socket())),
                                             {.cluster_id = kLongestId, .name = name}));
  const auto decode = Unwrap(
      Endpoint::Open(Unwrap(Session::Attach(cluster[1].socket())), {.cluster_id = kLongestId - 1}));
  REQUIRE_OK(decode->Link({{.cluster_id = kLongestId, .name = name}}, kPatience).at(0));
  const Environment here = cluster[1].ClientEnvironment();
  const Environment there = cluster[0].ClientEnvironment();

  CHECK_THAT(TextOf({"status"}, there), Contains(name) && Contains("connected"));
  const rapidjson::Document status = JsonOf({"status"}, here);
  CHECK(Field<int>(status, "pid") == cluster[1].pid());
  CHECK(Field<int>(status, "links") == 1);
  CHECK(Field<int>(Field<rapidjson::Value::ConstArray>(status, "sessions")[0], "pid") == getpid());

  CHECK_THAT(TextOf({"links"}, here), Contains("ready") && Contains("TCP/tcp"));
  const rapidjson::Document links = JsonOf({"links"}, here);
  REQUIRE((links.IsArray() && links.Size() == 1));
  CHECK(Field<uint64_t>(links[0], "remote_cluster_id") == kLongestId);
  CHECK(Field<uint64_t>(links[0], "bytes_sent") == 0);
  CHECK(Text(links[0], "state") == "READY");

  const std::string id = absl::StrCat(Field<uint64_t>(links[0], "id"));
  CHECK_THAT(TextOf({"unlink", id}, here), Contains("Unlinked"));
  CHECK(cluster[1].Links().links().empty());
  CHECK_THAT(Expect(1, {"unlink", id}, here).err, Contains("no link " + id));

  REQUIRE(Eventually([&] { return cluster[0].Links().links(0).state() == v1::FAULTED; }));
  const v1::LinkInfo survivor = cluster[0].Links().links(0);
  CHECK_THAT(TextOf({"links"}, there),
             Contains("faulted") && Contains(survivor.reason().substr(0, 40)));
  CHECK(Text(JsonOf({"unlink", absl::StrCat(survivor.id())}, there), "state") == "FAULTED");
  CHECK(cluster[0].Links().links().empty());
}

const ChildProgram kAttached("attached", [](const Words& /*arguments*/) {
  const absl::StatusOr<Session> session = Session::Attach();
  std::puts(session.status().ToString().c_str());
  return std::getchar();
});

TEST_CASE("the names of programs and sockets stay text") {
  const Daemon daemon;
  const TempDir folder;
  const std::string name = "\x1b[2J\"\n\xe2\x80\xae\xff";
  Words command = kAttached.Command();
  std::filesystem::create_symlink(command[0], folder.Path("app" + name));
  command[0] = folder.Path("app" + name);
  Process client(command, daemon.ClientEnvironment());
  REQUIRE(client.ReadLine() == "OK");

  std::filesystem::create_symlink(daemon.socket(), folder.Path(name));
  const Environment environment = {{"NPULINK_SOCKET", folder.Path(name)},
                                   {"LC_ALL", GENERATE("C", "C.UTF-8")}};
  CHECK_THAT(TextOf({"status"}, environment),
             Contains(R"(/\x1b[2J"\x0a\xe2\x80\xae\xff)") && Contains(R"(app\x1b[2J)"));
  // JSON cannot fold a string, so its width is that of the paths in it.
  CHECK(IsPrintableAscii(Expect(0, {"status", "--json"}, environment).out));
  const rapidjson::Document status = JsonOf({"status"}, environment);
  CHECK(Text(Field<rapidjson::Value::ConstArray>(status, "sessions")[0], "program") ==
        daemon.Status().sessions(0).program());
}

TEST_CASE("bench verifies every transport, memory and operation beside its baseline") {
  const std::string transport = GENERATE("shm", "tcp");
  const std::string memory = GENERATE("device", "private");
  const std::string op = GENERATE("pull", "push");
  // The number is no multiple of the checker's word.
  const auto [workload, bytes] =
      op == "pull" ? std::pair("glm5", 78 * 176 * 1024) : std::pair("100003", 2 * 64 * 100003);
  const Sandbox sandbox;
  const rapidjson::Document report =
      JsonOf({"bench", "--workload", workload, "--transport", transport, "--memory", memory, "--op",
              op, "--pool-mib", "60", "--runs", "3"},
             sandbox.environment());
  CHECK(sandbox.IsEmpty());
  CHECK(Field<bool>(report, "verified"));
  CHECK(Text(report, "transport") == transport);
  CHECK(Text(report, "baseline") == (transport == "shm" ? "memcpy" : "socket"));
  CHECK(Field<int>(report, "bytes") == bytes);
  CHECK(Field<int>(report, "runs") == 3);
  const auto speed = Field<double>(report, "gb_per_s");
  CHECK(Field<double>(report, "min_gb_per_s") <= speed);
  CHECK(Field<double>(report, "max_gb_per_s") >= speed);
  CHECK(Field<double>(report, "ratio") ==
        Approx(speed / Field<double>(report, "baseline_gb_per_s")).epsilon(0.01));
}

TEST_CASE("the demo reports its times, with a progress bar only on a terminal") {
  const Sandbox sandbox;
  Environment environment = sandbox.environment();
  // The demo's own daemons and processes must not heed these.
  environment["NPULINK_SOCKET"] = environment["RESOURCE_CONFIG_PATH"] = "/nonexistent";
  const Finished piped = Expect(0, {"demo", "--pool-mib", "35"}, environment);
  CHECK_THAT(piped.out, Contains("\nlink ") && Contains(" GB/s") && Contains("\nunlink "));
  CHECK(piped.err.empty());

  environment["PROGRAM"] = ProgramPath("npulink");
  environment["SHELL"] = "/bin/sh";
  const Finished shown =
      Run({"script", "-qec", R"("$PROGRAM" demo --pool-mib 35)", "/dev/null"}, environment);
  CHECK(shown.exit_code == 0);
  CHECK_THAT(shown.out, Contains("#] 9/9") && Contains(" GB/s"));
  CHECK(sandbox.IsEmpty());
}

Words LongBench() { return Npulink({"bench", "--pool-mib", "70", "--runs", "1000"}); }

TEST_CASE("a signal to bench leaves no process and no file") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGKILL);
  // A shell starts background jobs with SIGINT ignored, and bench would inherit that.
  std::signal(SIGINT, SIG_DFL);
  const Sandbox sandbox;
  const Process bench(LongBench(), sandbox.environment());
  sandbox.WaitFor("decode");
  REQUIRE(kill(-bench.pid(), signal) == 0);
  CHECK(bench.Wait() == 128 + signal);
  CHECK((signal == SIGKILL ? Eventually([&] { return sandbox.IsEmpty(); }) : sandbox.IsEmpty()));
}

TEST_CASE("bench fails, and cleans up, when one of its processes dies") {
  const std::string victim = GENERATE("prefill", "decode", "npulinkd");
  const Sandbox sandbox;
  const Process bench(LongBench(), sandbox.environment());
  REQUIRE(kill(sandbox.WaitFor(victim), SIGKILL) == 0);
  CHECK(bench.Wait() == 1);
  CHECK(bench.Stdout().empty());
  CHECK_THAT(bench.Stderr(), Contains(victim == "npulinkd" ? "the daemon on" : victim) &&
                                 Contains("was killed by signal 9"));
  CHECK(sandbox.IsEmpty());
}

TEST_CASE("the reference workloads have their stated sizes, and a pass covers both pools") {
  const auto r1 = Unwrap(harness::Workload::Named("r1", harness::kDefaultPoolMib));
  CHECK(r1.pool_blocks == 128);
  CHECK(r1.run_bytes() == 32 * 61 * (128 + 16) * 1024);
  std::set<uint64_t> sources;
  std::set<uint64_t> destinations;
  for (uint32_t run = 0; run < harness::kRunsPerPass; ++run) {
    const auto table = harness::BlockTable::ForRun(r1, run);
    CHECK_FALSE(std::ranges::is_sorted(table.source));
    CHECK(table.source != table.destination);
    sources.insert(table.source.begin(), table.source.end());
    destinations.insert(table.destination.begin(), table.destination.end());
  }
  CHECK(sources.size() == 128);
  CHECK(destinations.size() == 128);
}

enum class Fault { kMovesNothing, kLastByte, kStrayWrite, kChangesSource };

// memcpy, with a fault in one run.
template <Fault kFault>
class FaultyMover final : public harness::Mover {
 public:
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const harness::Party& party) {
    return std::make_unique<FaultyMover>(party);
  }

  explicit FaultyMover(const harness::Party& party)
      : party_(party), honest_(harness::kMemcpy.open(party).value()) {}

  absl::Status Move(const harness::BlockTable& table) override {
    const bool faulty = ++runs_ == 5 && (party_.side == harness::Side::kPrefill) ==
                                            (kFault == Fault::kChangesSource);
    if (faulty && kFault == Fault::kMovesNothing) return absl::OkStatus();
    RETURN_IF_ERROR(honest_->Move(table));
    if (!faulty) return absl::OkStatus();
    uint64_t block = kFault == Fault::kLastByte ? table.destination.back() : 0;
    while (kFault == Fault::kStrayWrite && std::ranges::count(table.destination, block) > 0)
      ++block;
    const harness::Pool::Tensor& tensor = party_.pool.tensors().back();
    tensor.block(block)[kFault == Fault::kLastByte ? tensor.block_bytes - 1 : 9] ^= std::byte{1};
    return absl::OkStatus();
  }

 private:
  const harness::Party& party_;
  std::unique_ptr<Mover> honest_;
  int runs_ = 0;
};

const ChildProgram kHelper("helper", [](const Words& arguments) {
  return harness::RunHelper(arguments.at(0),
                            {{"idle", FaultyMover<Fault::kMovesNothing>::Open},
                             {"short", FaultyMover<Fault::kLastByte>::Open},
                             {"stray", FaultyMover<Fault::kStrayWrite>::Open},
                             {"spoiler", FaultyMover<Fault::kChangesSource>::Open}})
      .raw_code();
});

TEST_CASE("the harness finds one wrong bit anywhere, and then reports no speed") {
  const auto [rival, where, what] = GENERATE(table<std::string, std::string, std::string>({
      {"idle", "run 5 of idle", "differs from its source"},
      {"short", "byte 584 of", "of tensor 63 differs from its source"},
      {"stray", "byte 9 of", "though nothing was sent there"},
      {"spoiler", "the prefill process", "byte 9 of block 0 of tensor 63 has changed"},
  }));
  const harness::Measurement measurement =
      Unwrap(harness::Measure({.programs = {ProgramPath("npulinkd"), kHelper.Command()},
                               .scenario = {.workload = Unwrap(harness::Workload::Named("585", 1)),
                                            .transport = harness::Transport::kShm},
                               .rivals = {rival},
                               .runs = 1}));
  CHECK(absl::IsDataLoss(measurement.verdict));
  CHECK_THAT(std::string(measurement.verdict.message()), Contains(where) && Contains(what));
  CHECK(measurement.figures.at(0).MedianGbPerSecond() == 0);
}

}  // namespace
}  // namespace npulink::test
