// A daemon that runs out of descriptors or memory says so, blames no peer, and recovers.

#include <sys/resource.h>

#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

// Lowers one limit of a daemon for as long as it lives.
class Squeeze {
 public:
  using Resource = decltype(RLIMIT_AS);

  Squeeze(const Daemon& daemon, Resource resource, rlim_t limit)
      : pid_(daemon.pid()), resource_(resource) {
    REQUIRE(prlimit(pid_, resource_, nullptr, &before_) == 0);
    const rlimit lower{limit, before_.rlim_max};
    REQUIRE(prlimit(pid_, resource_, &lower, nullptr) == 0);
  }
  ~Squeeze() { prlimit(pid_, resource_, &before_, nullptr); }

 private:
  pid_t pid_;
  Resource resource_;
  rlimit before_{};
};

void CheckShortOf(const absl::Status& refusal, const std::string& what) {
  INFO(refusal);
  CHECK(refusal.code() == Code::kResourceExhausted);
  CHECK_THAT(std::string(refusal.message()), Contains(what));
}

TEST_CASE("Near its limit of descriptors a daemon refuses new clients, and serves the rest") {
  Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  Party near(cluster[0], {.cluster_id = kNear});
  Party far(cluster[1], {.cluster_id = kFar, .name = name});
  const Squeeze squeeze(cluster[0], RLIMIT_NOFILE, 160);

  std::vector<Session> crowd;
  absl::StatusOr<Session> next;
  while (crowd.size() < 100 && (next = Session::Attach(cluster[0].socket())).ok()) {
    crowd.push_back(*next);
  }
  CheckShortOf(next.status(), "limit of 160 open files");

  const Buffer from(far, Memory::kShared, 4 << 20);
  const Buffer to(near, Memory::kShared, 4 << 20);
  from.Scramble(1);
  REQUIRE_OK(near.endpoint->LinkTo(name, kPatience).status());
  CHECK(Pulls(near, kFar, from, to));
  CHECK(cluster[0].Status().sessions_size() == std::ssize(crowd) + 1);

  crowd.clear();
  CHECK(Eventually([&] { return Session::Attach(cluster[0].socket()).ok(); }));
}

TEST_CASE("A daemon that lacks the descriptors to call a peer does not blame that peer") {
  if (kSanitized) SKIP_TEST("UndefinedBehaviorSanitizer needs descriptors of its own");
  const int spare = GENERATE(0, 1, 2, 3);
  CAPTURE(spare);
  Cluster cluster;
  const std::string name = Cluster::Ip(1) + ":26000";
  Party near(cluster[0], {.cluster_id = kNear});
  Party far(cluster[1], {.cluster_id = kFar, .name = name});
  const Buffer from(far, Memory::kShared, 4096);
  const Buffer to(near, Memory::kShared, 4096);
  {
    const std::vector<std::string> open =
        ListFolder(absl::StrCat("/proc/", cluster[0].pid(), "/fd"));
    int limit = 0;
    for (int left = spare; std::ranges::count(open, absl::StrCat(limit)) != 0 || left-- > 0;)
      ++limit;
    const Squeeze squeeze(cluster[0], RLIMIT_NOFILE, limit);
    CheckShortOf(near.endpoint->LinkTo(name, kPatience).status(), "Too many open files");
    if (spare == 0) CheckShortOf(near.session.Allocate(0, 8 << 20).status(), "open files");
  }
  CHECK(Eventually([&] { return near.endpoint->LinkTo(name, kPatience).ok(); }));
  CHECK(Pulls(near, kFar, from, to));
  CHECK_OK(near.session.Allocate(0, 8 << 20).status());
}

TEST_CASE("A daemon that can map no more memory refuses it, and serves what it has") {
  Pair pair(Lane::kTcp);
  const Buffer from(pair.far, Memory::kShared, 1 << 20);
  const Buffer to(pair.near, Memory::kShared, 1 << 20);
  from.Scramble(1);
  const Daemon& daemon = pair.cluster[0];
  REQUIRE(Pulls(pair.near, kFar, from, to));
  {
    const Squeeze squeeze(daemon, RLIMIT_AS, MemoryOf(daemon.pid(), "VmSize") + (100 << 20));
    CheckShortOf(pair.near.session.Allocate(0, 256 << 20).status(), "cannot map");
    CheckShortOf(Session::Attach(daemon.socket()).status(), "cannot map");
    CHECK(Pulls(pair.near, kFar, from, to));
  }
  CHECK_OK(pair.near.session.Allocate(0, 256 << 20).status());
  CHECK_OK(Session::Attach(daemon.socket()).status());
}

}  // namespace
}  // namespace npulink::test
