// Several users on the same daemons, each in processes under its own user id.

#include <unistd.h>

#include <set>

#include "client/core/control/control.h"
#include "npulink/v1/stream.pb.h"
#include "tests/integration/native_pair.h"
#include "tests/integration/other_user.h"

#define SKIP_UNLESS_ROOT() \
  if (geteuid() != 0) SKIP_TEST("only root can start processes of other users")

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;
using Catch::Matchers::StartsWith;

constexpr uid_t kOne = 61001;
constexpr uid_t kTwo = 61002;
constexpr uid_t kThree = 61003;
constexpr char kTogether[] = R"({"tenants": {"serving": {"users": [61001, "61002"]}}})";
constexpr char kReady[] = "0";
constexpr char kConnecting[] = "1";

// `near` and `far` are the same daemon on Lane::kShm.
struct Site {
  explicit Site(Lane lane, const std::string& settings = "{}")
      : cluster({.nodes = lane == Lane::kTcp ? 2 : 1,
                 .flags = {"--settings", folder.Write(kSettingsName, settings)}}),
        near(cluster[0]),
        far(cluster[lane == Lane::kTcp]),
        far_ip(Cluster::Ip(lane == Lane::kTcp)) {}

  TempDir folder;
  Cluster cluster;
  Daemon& near;
  Daemon& far;
  std::string far_ip;
  std::string name = far_ip + ":26000";
};

// One user's cluster 2, linked to that user's cluster 1, which listens at the site's name.
struct LinkedUser {
  LinkedUser(const Site& site, uid_t uid) : server(site.far, uid), client(site.near, uid) {
    REQUIRE(server.Do("open", 1, site.name) == "OK");
    REQUIRE(client.Do("open", 2) == "OK");
    REQUIRE(client.Do("link", site.name) == "1");
  }

  OtherUser server;
  OtherUser client;
};

template <typename Entries>
std::set<std::string> TenantsIn(const Entries& entries) {
  std::set<std::string> tenants;
  for (const auto& entry : entries) tenants.insert(entry.tenant());
  return tenants;
}

absl::Status ForceAs(OtherUser& user, uint64_t link) {
  v1::ForceUnlinkRequest request;
  request.set_id(link);
  v1::ForceUnlinkResponse response;
  return user.Call(request, response);
}

TEST_CASE("A user cannot link to, read, displace or unlink another's endpoint") {
  SKIP_UNLESS_ROOT();
  const Site site(GENERATE(from_range(kLanes)));
  OtherUser stranger(site.near, kTwo);
  // With the cluster id of the owner's client, whose link a second one would replace.
  REQUIRE(stranger.Do("open", 2) == "OK");
  const std::string nobody_there = stranger.Do("link", site.name);
  CHECK_THAT(nobody_there, Contains("no process of user 61002 listens"));

  LinkedUser owner(site, kOne);
  CHECK(stranger.Do("link", site.name) == nobody_there);
  CHECK_THAT(stranger.Do("pull", 1), StartsWith("FAILED_PRECONDITION"));
  stranger.Do("unlink", 1, site.name);
  const v1::LinkInfo link = site.near.Links().links(0);
  CHECK(absl::IsNotFound(ForceAs(stranger, link.id())));
  v1::OperatorUnlinkRequest unlink;
  unlink.set_id(link.id());
  v1::OperatorUnlinkResponse unlinked;
  CHECK(absl::IsNotFound(stranger.Call(unlink, unlinked)));
  v1::OperatorLinkRequest relink;
  relink.set_session_id(link.session());
  relink.set_from("2");
  relink.set_to(site.name);
  v1::OperatorLinkResponse linked;
  CHECK(absl::IsNotFound(stranger.Call(relink, linked)));
  v1::GetChannelRequest look;
  look.set_id(link.id());
  v1::GetChannelResponse channel;
  CHECK(absl::IsNotFound(stranger.Call(look, channel)));
  v1::GetSettingsResponse settings;
  CHECK(absl::IsPermissionDenied(stranger.Call(v1::GetSettingsRequest(), settings)));
  CHECK(owner.client.Do("pull", 1) == "1");
  CHECK(owner.server.Do("pull", 2) == "2");
}

TEST_CASE("Two users have the same name and the same key, each to themselves") {
  SKIP_UNLESS_ROOT();
  const Site site(GENERATE(from_range(kLanes)));
  OtherUser squatter(site.far, kTwo);
  REQUIRE(squatter.Do("open", 9, "0.0.0.0:26000") == "OK");
  REQUIRE(squatter.Do("meet", "key", Cluster::Ip(0), "wait") == "OK");

  LinkedUser owner(site, kOne);
  CHECK(owner.client.Do("pull", 1) == "1");
  REQUIRE(owner.client.Do("meet", "key", site.far_ip, "dial") == "OK");
  CHECK(owner.client.Do("await", 200) == kConnecting);
  REQUIRE(owner.server.Do("meet", "key", Cluster::Ip(0), "wait") == "OK");
  CHECK(owner.client.Do("await", 10'000) == kReady);
  CHECK(squatter.Do("await", 0) == kConnecting);

  OtherUser friend_of_squatter(site.near, kTwo);
  REQUIRE(friend_of_squatter.Do("open", 2) == "OK");
  CHECK(friend_of_squatter.Do("link", site.name) == "9");
  CHECK(friend_of_squatter.Do("pull", 9) == "9");
}

TEST_CASE("A user sees nothing of another's, and root sees all") {
  SKIP_UNLESS_ROOT();
  const Site site(GENERATE(from_range(kLanes)));
  OtherUser stranger(site.near, kTwo);
  REQUIRE(stranger.Do("open", 7) == "OK");
  REQUIRE(stranger.Do("watch") == "OK");
  LinkedUser owner(site, kOne);
  REQUIRE(owner.client.Do("pull", 1) == "1");
  REQUIRE(owner.client.Do("stream") == "OK");

  const v1::GetStatusResponse seen = stranger.Status();
  CHECK(TenantsIn(seen.sessions()) == std::set<std::string>{"61002"});
  CHECK(TenantsIn(seen.quotas()) == std::set<std::string>{"61002"});
  CHECK(seen.links() == 0);
  v1::ListLinksResponse links;
  CHECK_OK(stranger.Call(v1::ListLinksRequest(), links));
  CHECK(links.links().empty());
  v1::ListChannelsResponse channels;
  CHECK_OK(stranger.Call(v1::ListChannelsRequest(), channels));
  CHECK(channels.ByteSizeLong() == 0);
  v1::ListStreamsResponse streams;
  CHECK_OK(stranger.Call(v1::ListStreamsRequest(), streams));
  CHECK(streams.streams().empty());
  REQUIRE(stranger.Do("meet", "own", site.far_ip, "wait") == "OK");
  CHECK(stranger.Do("watched") == "own");

  const v1::GetStatusResponse all = site.near.Status();
  CHECK(TenantsIn(all.sessions()) == std::set<std::string>{"61001", "61002"});
  CHECK(TenantsIn(all.quotas()) == std::set<std::string>{"0", "61001", "61002"});
  CHECK(all.links() > 0);
  if (&site.near != &site.far) {
    CHECK(all.peers(0).rails(0).bytes_received() > 0);
    CHECK(seen.peers(0).rails(0).bytes_received() == 0);
  }

  const auto root = Unwrap(internal::Control::Connect(site.near.socket()));
  REQUIRE_OK(root->Call(v1::ListStreamsRequest(), streams));
  REQUIRE(streams.streams_size() == 1);
  v1::SetFailureModeRequest change;
  change.set_session_id(streams.streams(0).session_id());
  change.set_stream(streams.streams(0).stream());
  change.set_mode(v1::STOP_ON_FAILURE);
  v1::SetFailureModeResponse changed;
  CHECK(absl::IsNotFound(stranger.Call(change, changed)));
  CHECK_OK(root->Call(change, changed));
}

TEST_CASE("The users of one tenant share, and others stay out") {
  SKIP_UNLESS_ROOT();
  const Site site(GENERATE(from_range(kLanes)), kTogether);
  OtherUser server(site.far, kOne);
  OtherUser colleague(site.near, kTwo);
  OtherUser stranger(site.near, kThree);
  REQUIRE(server.Do("open", 1, site.name) == "OK");
  REQUIRE(colleague.Do("open", 2) == "OK");
  REQUIRE(stranger.Do("open", 3) == "OK");

  REQUIRE(colleague.Do("link", site.name) == "1");
  CHECK(colleague.Do("pull", 1) == "1");
  CHECK_THAT(stranger.Do("link", site.name), Contains("no process of user 61003"));
  REQUIRE(server.Do("meet", "key", Cluster::Ip(0), "wait") == "OK");
  REQUIRE(colleague.Do("meet", "key", site.far_ip, "dial") == "OK");
  CHECK(colleague.Do("await", 10'000) == kReady);

  OtherUser onlooker(site.near, kOne);
  CHECK(TenantsIn(onlooker.Status().sessions()) == std::set<std::string>{"serving"});
  CHECK_OK(ForceAs(onlooker, site.near.Links().links(0).id()));
}

TEST_CASE("Between nodes a tenant goes by its name, whatever its users' ids are") {
  SKIP_UNLESS_ROOT();
  const Site site(Lane::kTcp);
  ReloadSettings(site.far, site.folder, R"({"tenants": {"serving": {"users": [61001]}}})");
  OtherUser server(site.far, kOne);
  REQUIRE(server.Do("open", 1, site.name) == "OK");

  // The same id, but its own node does not put it in the tenant.
  OtherUser namesake(site.near, kOne);
  REQUIRE(namesake.Do("open", 2) == "OK");
  CHECK_THAT(namesake.Do("link", site.name), Contains("no process of user 61001"));

  ReloadSettings(site.near, site.folder, R"({"tenants": {"serving": {"users": [61002]}}})");
  OtherUser member(site.near, kTwo);
  REQUIRE(member.Do("open", 3) == "OK");
  CHECK(member.Do("link", site.name) == "1");
  CHECK(member.Do("pull", 1) == "1");
}

TEST_CASE("A reload leaves running processes in their tenant, and says so") {
  SKIP_UNLESS_ROOT();
  const Site site(Lane::kShm, kTogether);
  LinkedUser owner(site, kOne);
  OtherUser former(site.near, kTwo);
  CHECK(former.Status().sessions_size() == 2);

  ReloadSettings(site.near, site.folder, "{}");
  CHECK_THAT(site.near.Log(), Contains("counts as tenant serving until its process ends"));
  CHECK(owner.client.Do("pull", 1) == "1");
  CHECK(former.Status().sessions().empty());
  REQUIRE(former.Do("open", 3) == "OK");
  CHECK_THAT(former.Do("link", site.name), Contains("no process of user 61002"));
}

TEST_CASE("A user at every quota takes nothing from another") {
  SKIP_UNLESS_ROOT();
  const Site site(GENERATE(from_range(kLanes)), R"({"tenants": {"batch": {"users": [61002],
      "quotas": {"memory": "16MiB", "channels": 1, "streams": 0, "sessions": 1, "requests": 0}}}})");
  OtherUser hog(site.near, kTwo);
  REQUIRE(hog.Do("open", 9) == "OK");
  REQUIRE(hog.Do("allocate", 16 << 20) == "OK");
  REQUIRE(hog.Do("meet", "first", site.far_ip, "dial") == "OK");
  CHECK_THAT(hog.Do("allocate", 16 << 20), Contains("tenants.batch.quotas.memory"));
  CHECK_THAT(hog.Do("meet", "second", site.far_ip, "dial"), Contains("quotas.channels"));
  CHECK_THAT(hog.Do("stream"), Contains("quotas.streams"));
  CHECK_THAT(hog.Do("await", 1), Contains("quotas.requests"));
  CHECK_THAT(OtherUser(site.near, kTwo).Do("open", 8), Contains("quotas.sessions"));

  LinkedUser other(site, kOne);
  CHECK(other.client.Do("allocate", 32 << 20) == "OK");
  CHECK(other.client.Do("stream") == "OK");
  CHECK(other.client.Do("pull", 1) == "1");
}

}  // namespace
}  // namespace npulink::test
