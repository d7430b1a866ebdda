// Each quota is refused by its name, and has room again when the use falls.

#include <linux/sockios.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include "client/core/control/control.h"
#include "npulink/stream.h"
#include "proto/ipc/descriptors.h"
#include "tests/integration/native_pair.h"
#include "tests/integration/other_user.h"

namespace npulink::test {
namespace {

using Catch::Matchers::Contains;

constexpr size_t kLarge = 8 << 20;

std::string WithQuotas(const std::string& quotas) { return R"({"quotas": {)" + quotas + "}}"; }

struct Limited {
  explicit Limited(const std::string& quotas, int nodes = 1)
      : cluster({.nodes = nodes,
                 .flags = {"--settings", folder.Write(kSettingsName, WithQuotas(quotas))}}) {}

  bool Reaches(const std::string& name, uint64_t use, int node = 0) const {
    return Eventually([&] {
      const v1::GetStatusResponse status = cluster[node].Status();
      return std::ranges::any_of(status.quotas(), [&](const v1::QuotaInfo& quota) {
        return quota.name() == name && quota.used() == use;
      });
    });
  }

  TempDir folder;
  Cluster cluster;
  Party party{cluster[0], {.cluster_id = kNear}};
};

void CheckOver(const absl::Status& status, const std::string& name, const std::string& use) {
  CHECK(status.code() == absl::StatusCode::kResourceExhausted);
  CHECK_THAT(status.ToString(), Contains("over the " + name + " quota") &&
                                    Contains("uses " + use) && Contains("raise quotas." + name));
}

TEST_CASE("The quotas of memory and of allocations") {
  const bool bytes = GENERATE(true, false);
  const Limited limited(bytes ? R"("memory": "16MiB")" : R"("allocations": 2)");
  const Session& session = limited.party.session;
  void* first = Unwrap(session.Allocate(0, kLarge));
  {
    const Session second = Unwrap(Session::Attach(limited.cluster[0].socket()));
    Unwrap(second.Allocate(kHostMemory, kLarge));
    CheckOver(session.Allocate(1, kLarge).status(), bytes ? "memory" : "allocations",
              bytes ? "16777216 of 16777216 bytes" : "2 of 2");
    REQUIRE_OK(session.Free(first));
    CHECK_OK(session.Allocate(1, kLarge).status());
  }
  CHECK(limited.Reaches("memory", kLarge));
  CHECK(limited.Reaches("allocations", 1));
}

TEST_CASE("The quota of channels counts keyed channels and both ends of links") {
  const Limited limited(R"("channels": 2)", 2);
  const std::string name = Cluster::Ip(1) + ":26000";
  const Party far(limited.cluster[1], {.cluster_id = kFar, .name = name});
  Endpoint& near = *limited.party.endpoint;
  const std::vector<ChannelOptions> two(2);

  const auto own = Unwrap(near.OpenChannels(two, kPatience));
  CheckOver(near.OpenChannels(two, kPatience).status(), "channels", "2 of 2");
  CheckOver(near.LinkTo(name, kPatience).status(), "channels", "2 of 2");
  REQUIRE_OK(limited.party.session.CloseChannels(own));

  const auto theirs = Unwrap(far.endpoint->OpenChannels(two, kPatience));
  CheckOver(near.LinkTo(name, kPatience).status(), "channels", "2 of 2");
  REQUIRE_OK(far.session.CloseChannels(theirs));
  CHECK_OK(near.LinkTo(name, kPatience).status());
  CHECK(limited.Reaches("channels", 1, 0));
  CHECK(limited.Reaches("channels", 1, 1));
}

TEST_CASE("A tenant's calls that wait at another daemon are bounded by its quota there") {
  const Limited limited("", 2);
  ReloadSettings(limited.cluster[1], limited.folder, WithQuotas(R"("channels": 1)"));
  const std::vector<ChannelOptions> two(2, {.remote_ip = Cluster::Ip(1), .dials = true});
  const auto ids = Unwrap(limited.party.endpoint->OpenChannels(two, kPatience));
  CHECK(Unwrap(limited.party.session.AwaitChannels({ids[1]}, kPatience))[0] ==
        ChannelStatus::kFailed);

  const Party far(limited.cluster[1], {});
  Unwrap(far.endpoint->OpenChannels({{.remote_ip = Cluster::Ip(0)}}, kPatience));
  CHECK(Unwrap(limited.party.session.AwaitChannels({ids[0]}, kPatience))[0] ==
        ChannelStatus::kReady);
}

TEST_CASE("The quota of streams") {
  const Limited limited(R"("streams": 2)");
  const Context context = Unwrap(Context::Create(limited.party.session, 0));
  std::optional<Stream> stream = Unwrap(context.CreateStream());
  CheckOver(context.CreateStream().status(), "streams", "2 of 2");
  stream.reset();
  CHECK(Eventually([&] { return context.CreateStream().ok(); }));
}

TEST_CASE("The quota of requests counts tasks, offers and calls that wait") {
  const Limited limited(R"("requests": 1)");
  const Session& session = limited.party.session;
  Endpoint& endpoint = *limited.party.endpoint;
  auto* words = static_cast<uint64_t*>(Unwrap(session.Allocate(0, 64)));
  words[0] = words[1] = 0;
  const Stream stream = Unwrap(Context::Create(session, 0)).default_stream();
  const auto channels = Unwrap(endpoint.OpenChannels({ChannelOptions()}, kPatience));
  const auto check_full = [&] {
    REQUIRE(limited.Reaches("requests", 1));
    REQUIRE_OK(stream.WriteValue(&words[1], 1));
    CheckOver(stream.Synchronize(kPatience), "requests", "1 of 1");
    REQUIRE_OK(stream.Call([] { return absl::OkStatus(); }));
    CheckOver(stream.Synchronize(kPatience), "requests", "1 of 1");
    CheckOver(session.AwaitChannels(channels, kPatience).status(), "requests", "1 of 1");
    v1::WatchChannelsResponse change;
    CheckOver(Unwrap(internal::Control::Connect(limited.cluster[0].socket()))
                  ->Watch(v1::WatchChannelsRequest(), change, [] { return false; }),
              "requests", "1 of 1");
    CHECK(words[1] == 0);
  };

  SECTION("a task of a session that then ends") {
    const Session other = Unwrap(Session::Attach(limited.cluster[0].socket()));
    auto* word = static_cast<uint64_t*>(Unwrap(other.Allocate(0, 64)));
    *word = 0;
    const Stream blocked = Unwrap(Context::Create(other, 0)).default_stream();
    REQUIRE_OK(blocked.WaitValue(word, Comparison::kEqual, 1));
    check_full();
  }
  SECTION("an offer") {
    REQUIRE_OK(endpoint.RegisterCache(1, {{words + 2}, 1, 8}));
    const KvLayout layout{1, 1, 1, 8, "int8", 1, 1};
    const Offer offer = Unwrap(endpoint.StartOffer({"key", {{1, layout}}, {0}, kPatience}));
    check_full();
    CHECK(absl::IsCancelled(offer.Cancel()));
  }
  SECTION("a call") {
    auto waiting =
        std::async(std::launch::async, [&] { return session.AwaitChannels(channels, kPatience); });
    check_full();
    REQUIRE_OK(session.CloseChannels(channels));
  }
  REQUIRE(limited.Reaches("requests", 0));
  for (int i = 0; i < 3; ++i) {
    REQUIRE_OK(stream.AddValue(&words[1], 1));
    CHECK_OK(stream.Synchronize(kPatience));
  }
  CHECK(words[1] == 3);
}

TEST_CASE("The quota of sessions, as status shows it and a reload changes it") {
  const Limited limited(R"("sessions": 1)");
  const Daemon& daemon = limited.cluster[0];
  CheckOver(Session::Attach(daemon.socket()).status(), "sessions", "1 of 1");
  CHECK_THAT(Run({ProgramPath("npulink"), "status"}, daemon.ClientEnvironment()).out,
             Catch::Matchers::Matches("[^]*sessions +1 +1\n[^]*"));

  ReloadSettings(daemon, limited.folder, WithQuotas(R"("session": 2)"), "were not reloaded");
  CheckOver(Session::Attach(daemon.socket()).status(), "sessions", "1 of 1");
  ReloadSettings(daemon, limited.folder, R"({"quotas": {"sessions": 2}, "roce_sl": 1})");
  CHECK_THAT(daemon.Log(), Contains("roce_sl has changed, and needs a restart"));
  CHECK_OK(Session::Attach(daemon.socket()).status());
  CHECK(limited.Reaches("sessions", 1));
}

TEST_CASE("Connections beyond a tenant's share are closed, until some end") {
  const Limited limited(R"("sessions": 2)");
  const std::string& socket = limited.cluster[0].socket();
  const bool control = GENERATE(true, false);
  std::vector<base::UniqueFd> connections(80);
  for (base::UniqueFd& connection : connections) {
    connection =
        Unwrap(control ? ipc::ConnectUnix(socket, SOCK_STREAM)
                       : ipc::ConnectUnix(ipc::DescriptorSocketPath(socket), SOCK_SEQPACKET));
  }
  const auto is_closed = [](const base::UniqueFd& connection) {
    pollfd sign{connection.get(), POLLRDHUP, 0};
    return poll(&sign, 1, 0) > 0;
  };
  CHECK(Eventually([&] { return is_closed(connections.back()); }));
  CHECK_FALSE(is_closed(connections.front()));
  CHECK_THAT(limited.cluster[0].Log(), Contains("68 connections open"));
  if (geteuid() == 0) CHECK(OtherUser(limited.cluster[0], 61001).Do("open", 1) == "OK");

  connections.clear();
  CHECK(Eventually([&] { return Session::Attach(socket).ok(); }));
}

TEST_CASE("Descriptors that a tenant sends and never registers are bounded") {
  const Daemon daemon;
  const int idle = daemon.resources().descriptors;
  const base::UniqueFd spare(eventfd(0, EFD_CLOEXEC));
  std::vector<base::UniqueFd> connections(50);
  for (base::UniqueFd& connection : connections) {
    connection =
        Unwrap(ipc::ConnectUnix(ipc::DescriptorSocketPath(daemon.socket()), SOCK_SEQPACKET));
    for (int label = 0; label < 100; ++label) {
      REQUIRE_OK(ipc::SendParcel(connection.get(), label, {spare.get()}));
    }
    REQUIRE(Eventually([&] {
      int unread = -1;
      return ioctl(connection.get(), SIOCOUTQ, &unread) == 0 && unread == 0;
    }));
  }
  CHECK(Eventually([&] { return daemon.resources().descriptors <= idle + 50 + 4096; }));
  if (geteuid() == 0) CHECK(OtherUser(daemon, 61001).Do("open", 1) == "OK");

  connections.clear();
  CHECK(Eventually([&] { return Session::Attach(daemon.socket()).ok(); }));
}

}  // namespace
}  // namespace npulink::test
