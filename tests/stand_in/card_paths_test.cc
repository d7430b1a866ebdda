// Hand-overs of a cache that lies as vllm-ascend lays it, on every path and in every mode.

#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/hardware/party.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/daemon.h"
#include "tests/support/guest.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Catch::Contains;
using hardware::MemoryKind;
using hardware::Party;

// Its tensors cross from one mapping into the next.
constexpr hardware::Shape kShape{.layers = 4, .blocks = 24};

struct Mode {
  std::string release;
  std::string soc;
  bool has_card_lane = false;
  std::string lacks = {};  // NOLINT(readability-redundant-member-init)
};

const Mode kA3{"", "Ascend910_9382", true};
const Mode k950{"", "Ascend950DT_9591", true};
const std::vector<Mode> kModes = {
    {"8.5", "Ascend910B2C"},
    {"9.0", "Ascend910_9382", false, "aclrtHostRegisterV2 aclrtMemRetainAllocationHandle"},
    kA3,
    {"9.0", "Ascend950PR_9579"},
    {"9.0", "Ascend950DT_9591", true},
    {"", "Ascend910B2C", true, "aclrtGetPhyDevIdByUserDevId aclrtMemGetAddressRange"},
    k950};

// Child processes get the mode while this lives.
class Machine {
 public:
  explicit Machine(const Mode& mode, const std::string& hixl = "") {
    const Environment variables = {
        {"ASCEND_HOME_PATH", BuildPath("tests/stand_in/" + mode.release)},
        {"STAND_IN_SOC", mode.soc},
        {"STAND_IN_LACKS", mode.lacks},
        {"STAND_IN_HIXL", hixl},
        {"STAND_IN_FOLDER", folder.path()}};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment.
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    folder.Write("broken", "");
  }

  std::string Broken() const { return ReadFile(folder.Path("broken")); }

  struct Counts {
    uint64_t waits, queued_copies, blocking_copies;
  };
  Counts CountsOf(const Daemon& daemon) const {
    static_assert(sizeof(Counts) == sizeof(stand_in::Counters));
    Counts counts{};
    ReadFile(folder.Path(absl::StrCat(daemon.pid())))
        .copy(reinterpret_cast<char*>(&counts), sizeof(counts));
    return counts;
  }

  TempDir folder;
};

class Site : public Cluster {
 public:
  explicit Site(bool card_lane)
      : Cluster({.devices = 4,
                 .flags = card_lane ? std::vector<std::string>{"--driver=ascend", "--card-lane"}
                                    : std::vector<std::string>{"--driver=ascend"},
                 .host_nics = true}) {}

  std::unique_ptr<Party> Start(int node, int device, MemoryKind kind = MemoryKind::kExpandable,
                               hardware::Shape shape = kShape) const {
    return Unwrap(Party::Start({{ProgramPath("npulink-hardware-check"), hardware::kPartyRole},
                                (*this)[node].socket(),
                                Ip(node),
                                device,
                                kind,
                                shape}));
  }

  v1::InspectResponse::CardLane Lane() const {
    v1::InspectResponse facts;
    REQUIRE_OK(
        Unwrap(internal::Control::Connect((*this)[1].socket()))->Call(v1::InspectRequest(), facts));
    return facts.card_lane();
  }

  // Repeats the hand-over until the cards have carried a whole one, or the lane has failed.
  bool TakeOverCards(Party& taker, Party& source) const {
    bool carried = false;
    REQUIRE(Eventually([&] {
      const auto before = Lane();
      Unwrap(taker.Take(source));
      carried = Lane().bytes() - before.bytes() == kShape.moved_bytes();
      return carried || !Lane().open() || Lane().fallbacks() > before.fallbacks();
    }));
    return carried;
  }

  std::string Doctor(int node) const {
    return Run({ProgramPath("npulink"), "doctor", "--json"}, (*this)[node].ClientEnvironment()).out;
  }
};

TEST_CASE("A cache is handed over within a node, in every mode") {
  const Mode mode = GENERATE(from_range(kModes));
  CAPTURE(mode.release, mode.soc);
  const Machine machine(mode);
  const Site site(false);
  const auto source = site.Start(0, 0);
  // They are the same card, a peer, and a card that is no peer.
  for (const int device : {0, 1, 3}) CHECK_OK(site.Start(0, device)->Take(*source).status());
  // K and V take two mappings of 20 MiB between them, which count once.
  CHECK(Eventually([&] { return site[0].Status().node().devices(0).used_bytes() <= 40 << 20; }));
  CHECK_OK(site.Start(0, 1, MemoryKind::kPlain)->Take(*source, /*checksum=*/true).status());
  CHECK_OK(site.Start(0, 0, MemoryKind::kHost)->Take(*source).status());
  CHECK(machine.Broken().empty());
}

uint64_t RdmaSends() {
  uint64_t sends = 0;
  for (const std::string& device : ListFolder("/sys/class/infiniband")) {
    sends += std::stoull(
        ReadFile("/sys/class/infiniband/" + device + "/ports/1/hw_counters/rdma_sends"));
  }
  return sends;
}

void HandOverBetweenNodes(const Mode& mode, hardware::Shape shape) {
  CAPTURE(mode.release, mode.soc);
  const Machine machine(mode);
  const Site site(false);
  const auto source = site.Start(0, 0, MemoryKind::kExpandable, shape);
  const auto taker = site.Start(1, 2, MemoryKind::kExpandable, shape);
  for (const bool checksum : {false, true}) CHECK_OK(taker->Take(*source, checksum).status());
  const v1::PeerInfo peer = site[1].Status().peers(0);
  CHECK(peer.transport() == (OverRoce() ? "roce" : "tcp"));
  REQUIRE(peer.rails_size() == 2);
  CHECK(peer.rails(1).remote_ip() == (OverRoce() ? "198.51.100.1" : "127.0.2.1"));
  CHECK(machine.Broken().empty());
  if (!OverRoce()) return;
  // Each NIC pins the slabs in the background, and bytes are copied until it has. VmPin cannot say
  // when that is, since the kernel counts the pages before it pins them.
  CHECK(Eventually([&] {
    const uint64_t before = RdmaSends();
    Unwrap(taker->Take(*source));
    // Copying would take a send for each 32 KiB.
    return RdmaSends() - before < shape.moved_bytes() / (32 << 10) * 3 / 4;
  }));
  for (const int node : {0, 1}) CHECK(MemoryOf(site[node].pid(), "VmPin") >= 128 << 20);
}

TEST_CASE("A cache is staged between the host NICs of two nodes, in every mode") {
  // An emulated machine is slow, so it moves less.
  HandOverBetweenNodes(GENERATE(from_range(kModes)),
                       OverRoce() ? hardware::Shape{.layers = 1, .blocks = 64} : kShape);
}

TEST_CASE("The card lane carries a cache in the modes that have one, and else says why not") {
  const Mode mode = GENERATE(from_range(kModes));
  CAPTURE(mode.release, mode.soc);
  const Machine machine(mode);
  const Site site(true);
  const auto source = site.Start(0, 0);
  CHECK(site.TakeOverCards(*site.Start(1, 2), *source) == mode.has_card_lane);
  CHECK(site.Lane().failure().empty() == mode.has_card_lane);
  CHECK_THAT(site.Doctor(1), Contains(mode.has_card_lane ? "read over the cards' own ports"
                                                         : "HixlCSServerCreate"));
  CHECK(machine.Broken().empty());
}

TEST_CASE("A card lane that refuses, lies or hangs is left, loudly, and the bytes are right") {
  const auto [fault, cause] =
      GENERATE(table<std::string, std::string>({{"refuse", "RegMem failed"},
                                                {"silent", "brought the wrong bytes"},
                                                {"hang", "took over 2 s"}}));
  CAPTURE(fault);
  const Machine machine(kA3, fault);
  const Site site(true);
  const auto source = site.Start(0, 0);
  const auto taker = site.Start(1, 2);
  CHECK_FALSE(site.TakeOverCards(*taker, *source));
  CHECK_OK(taker->Take(*source).status());
  CHECK(site.Lane().bytes() == 0);
  CHECK_THAT(site[1].Log(), Contains("left the card lane") && Contains(cause));
  CHECK_THAT(site.Doctor(1), Contains("fell back"));
  CHECK(machine.Broken().empty());
}

TEST_CASE("No byte lands after a cancel, although the cards write until their link is closed") {
  const Machine machine(kA3, "hang");
  const Site site(true);
  const auto source = site.Start(0, 0);
  const auto taker = site.Start(1, 2);
  // The first links the cards.
  for (int round = 0; round < 3; ++round) CHECK_OK(taker->Cancel(*source, 0.2));
  CHECK(machine.Broken().empty());
}

void KillOwner(const Mode& mode, int node, bool card_lane) {
  CAPTURE(mode.release, mode.soc, node, card_lane);
  const Machine machine(mode);
  const Site site(card_lane);
  const auto bystander = site.Start(0, 0);
  const auto first = site.Start(node, 1);
  const auto second = site.Start(node, 1);
  auto victim = site.Start(0, 0);
  if (card_lane)
    REQUIRE((site.TakeOverCards(*second, *bystander) && site.TakeOverCards(*first, *victim)));
  const double seconds = Unwrap(first->Take(*victim));
  CHECK_OK(first->TakeWhileKilling(std::move(victim), seconds / 3, *bystander, *second));
  if (card_lane) CHECK(site.TakeOverCards(*first, *bystander));
  CHECK(machine.Broken().empty());
}

TEST_CASE("An owner that is killed in mid-transfer harms nobody else on its node") {
  KillOwner(GENERATE(from_range(kModes)), 0, false);
}

TEST_CASE("An owner that is killed in mid-transfer harms nobody else between nodes") {
  const Mode mode = GENERATE(from_range(kModes));
  KillOwner(mode, 1, false);
  if (mode.has_card_lane) KillOwner(mode, 1, true);
}

TEST_CASE("Each chunk of r1 costs one wait, and no copy blocks") {
  const Machine machine(kA3);
  const Site site(false);
  constexpr hardware::Shape kR1{.layers = 61, .blocks = 8};
  const int node = GENERATE(0, 1);
  const auto source = site.Start(0, 0, MemoryKind::kExpandable, kR1);
  REQUIRE_OK(site.Start(node, 1, MemoryKind::kExpandable, kR1)->Take(*source).status());
  // K and V may each end with a short chunk.
  const uint64_t chunks = kR1.moved_bytes() / (node == 0 ? 2 << 20 : 256 << 10) + 2;
  for (const int end : {0, node}) {
    const Machine::Counts counts = machine.CountsOf(site[end]);
    CHECK(counts.waits > 0);
    CHECK(counts.waits <= chunks);
    CHECK(counts.queued_copies > counts.waits);
    CHECK(counts.blocking_copies == 0);
  }
  // That includes any call on a shared loop.
  CHECK(machine.Broken().empty());
}

TEST_CASE("A stream that stalls is aborted, and the next transfer gets a new one") {
  const Machine machine(kA3);
  const Site site(false);
  const auto source = site.Start(0, 0);
  const auto taker = site.Start(0, 0);
  const std::string stall = machine.folder.Write("stall", "");
  CHECK_THAT(taker->Take(*source).status().ToString(),
             Contains("aclrtSynchronizeStreamWithTimeout"));
  std::filesystem::remove(stall);
  CHECK_OK(taker->Cancel(*source, 0));
  CHECK_OK(taker->Take(*source).status());
  CHECK(machine.Broken().empty());
}

TEST_CASE("A restarted daemon gets the keys and the handles again") {
  const Machine machine(GENERATE(kA3, k950));
  const Site site(false);
  const auto source = site.Start(0, 0);
  site[0].Restart();
  REQUIRE(Eventually([&] { return site[0].Status().node().devices(0).used_bytes() > 0; }));
  CHECK_OK(site.Start(0, 1)->Take(*source).status());
  CHECK(machine.Broken().empty());
}

TEST_CASE("A daemon in the host's mount namespace leaves the cards to a container") {
  const std::vector<std::string> contain = {"bwrap", "--dev-bind", "/", "/", "--die-with-parent"};
  if (Run({"sh", "-c", "bwrap --dev-bind / / true"}).exit_code != 0)
    SKIP_TEST("bubblewrap cannot make a namespace here");
  const Machine machine(kA3);
  machine.folder.Write("host", std::filesystem::read_symlink("/proc/self/ns/mnt"));
  const Daemon daemon({"--driver=ascend"});
  std::vector<std::string> command = contain;
  command.insert(command.end(), {ProgramPath("npulink-hardware-check"), hardware::kPartyRole});
  const auto engine = Unwrap(
      Party::Start({command, daemon.socket(), Cluster::Ip(0), 0, MemoryKind::kPlain, kShape}));

  command = contain;
  command.insert(command.end(), {ProgramPath("npulinkd"), "--driver=ascend", "--socket",
                                 machine.folder.Path("s")});
  const Finished locked_out = Run(command);
  CHECK(locked_out.exit_code == 1);
  CHECK_THAT(locked_out.err, Contains("one mount namespace at a time"));
}

TEST_CASE("The doctor names the path, and what is missing from it") {
  const Machine machine(kA3);
  CHECK_THAT(
      Site(false).Doctor(0),
      Contains(
          "staged through the host, and goes to other nodes over tcp from 127.0.1.1, 127.0.2.1"));
  const Cluster bare({.devices = 4, .flags = {"--driver=ascend"}});
  CHECK_THAT(Run({ProgramPath("npulink"), "doctor", "--json"}, bare[0].ClientEnvironment()).out,
             Contains("the node's own address") && Contains("host_nic_list"));
  CHECK_THAT(
      Run({ProgramPath("npulink"), "config", "check", ClusterConfig({.host_nics = true}).path()})
          .out,
      Contains("over TCP on 2 host NICs"));
}

Finished CheckHardware(const Machine& machine) {
  const std::string hccn =
      machine.folder.Write("hccn.conf", "address_0=203.0.113.1\naddress_1=203.0.113.2\n");
  return Run({ProgramPath("npulink"), "doctor", "--hardware", "--hccn", hccn}, {}, 8 * kPatience);
}

TEST_CASE("The doctor tries the hardware on every path") {
  const Machine machine(k950);
  const Finished finished = CheckHardware(machine);
  INFO(finished);
  CHECK(finished.exit_code == 0);
  CHECK_THAT(finished.out, Contains("Ascend950DT") &&
                               Contains("card lane    expandable: 37.7 MB checked") &&
                               !Contains("WARN"));
  CHECK(machine.Broken().empty());
}

TEST_CASE("The doctor fails on hardware that cannot share its memory, or cannot start") {
  const auto [lacks, cause] = GENERATE(table<std::string, std::string>(
      {{"aclrtMemRetainAllocationHandle", "expandable_segments:False"},
       {"aclInit", "the driver is not loaded"}}));
  const Machine machine({"9.0", "Ascend950PR_9579", false, lacks});
  const Finished finished = CheckHardware(machine);
  INFO(finished);
  CHECK(finished.exit_code == 1);
  CHECK_THAT(
      absl::StrJoin(absl::StrSplit(finished.out, absl::ByAnyChar(" \n"), absl::SkipEmpty()), " "),
      Contains(cause));
}

}  // namespace

}  // namespace npulink::test
