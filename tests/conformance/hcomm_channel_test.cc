// How HCOMM's channels are created, paired, asked about and destroyed.

#include <future>
#include <string>
#include <vector>

#include "tests/conformance/hcomm_rank.h"
#include "tests/support/testing.h"

// Creates the usual channel after a change to its description, `wanted`.
#define CREATE_WITH(party, ...) \
  IN(party, me.CreateWith([=](HcommChannelDesc& wanted) { __VA_ARGS__; }))

namespace npulink::test {
namespace {

HcommResult CreateMany(EndpointHandle endpoint, int engine, uint32_t count) {
  HcommChannelDesc wanted = me.Wanted();
  return HcommChannelCreate(endpoint, static_cast<CommEngine>(engine), &wanted, count, &me.channel);
}

HcommResult CreateNamed(char letter, size_t length) {
  return me.Create(me.Wanted(std::string(length, letter).c_str()));
}

// Whether a notify on one party's channel comes out at the other's.
bool AreJoined(Party& from, size_t from_index, Party& to, size_t to_index) {
  return IN(from, HcommChannelNotifyRecord(me.channels.at(from_index), 0)) == 0 &&
         IN(to, HcommChannelNotifyWait(me.channels.at(to_index), 0, 15)) == 0;
}

TEST_CASE("A refused create makes no channel") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kStarted);
  Party& p = ranks.p;
  CHECK(IN(p, CreateMany(nullptr, COMM_ENGINE_CPU, 1)) == 2);
  CHECK(IN(p, HcommChannelCreate(me.endpoint, COMM_ENGINE_CPU, nullptr, 1, &me.channel)) == 2);
  CHECK(IN(p, CreateMany(me.endpoint, COMM_ENGINE_CPU, 0)) == 1);
  CHECK(IN(p, CreateMany(me.endpoint, COMM_ENGINE_CPU, 1'048'577)) == 1);
  CHECK(IN(p, CreateMany(me.endpoint, 99, 1)) == 6);
  CHECK(IN(p, CreateMany(me.memory, COMM_ENGINE_CPU, 1)) == 6);
  CHECK(CREATE_WITH(p, wanted = {}) == Error{1, "HcommChannelDescInit"});
  CHECK(CREATE_WITH(p, wanted.header.size = 15) == 1);
  CHECK(IN(p, CreateNamed('n', 192)) == 1);
  CHECK(CREATE_WITH(p, wanted.remoteEndpoint.protocol = COMM_PROTOCOL_HCCS) == 5);
  CHECK(CREATE_WITH(p, wanted.remoteEndpoint.commAddr.type = COMM_ADDR_TYPE_EID) == 1);
  CHECK(CREATE_WITH(p, wanted.exchangeAllMems = false) == Error{2, "memHandles"});
  CHECK(CREATE_WITH(p, wanted.exchangeAllMems = false, wanted.memHandles = &me.endpoint,
                    wanted.memHandleNum = 1) == 6);
  CHECK(p.Run([](App&) {
    std::array wanted = {me.Wanted(), me.Wanted("second")};
    wanted[1].exchangeAllMems = false;
    return HcommChannelCreate(me.endpoint, COMM_ENGINE_CPU, wanted.data(), 2, me.threads.data());
  }) == 2);
  CHECK(VALUE_IN(p, me.channel | me.threads[0] | me.threads[1]) == 0);

  const auto create_with_config = [](App&) {
    HcommChannelDesc wanted = me.Wanted("configured");
    return HcommChannelCreateWithConfig(me.endpoint, COMM_ENGINE_CPU_TS, &wanted, 1, me.pointer,
                                        &me.channel);
  };
  CHECK(IN(p, HcommChannelConfigCreate(&me.pointer)) == 0);
  CHECK(p.Run(create_with_config) == 0);
  CHECK(IN(p, HcommChannelConfigSetInt(me.pointer, HCOMM_CHANNEL_CONFIG_TYPE_INVALID, 1)) == 1);
  CHECK(IN(p, HcommChannelConfigSetInt(me.pointer, HCOMM_CHANNEL_CONFIG_TYPE_IS_SHARED_QUEUE, 1)) ==
        0);
  CHECK(p.Run(create_with_config) == 5);
  CHECK(IN(p, HcommChannelConfigDestroy(me.pointer)) == 0);
  CHECK(p.Run(create_with_config) == 6);

  // An end that a refused call had left would take this one's peer.
  CHECK(IN(p, me.Create(me.Wanted())) == 0);
  CHECK(IN(ranks.d, me.Create(me.Wanted())) == 0);
  CHECK(SettledStatusesOf(p) == "0");
}

TEST_CASE("Either end may come first") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kStarted);
  const bool server_first = GENERATE(true, false);
  Party& first = server_first ? ranks.p : ranks.d;
  Party& second = server_first ? ranks.d : ranks.p;
  CHECK(IN(first, me.Create(me.Wanted())) == 0);
  CHECK(VALUE_IN(first, me.channel) != 0);
  CHECK(StatusesOf(first) == "1");
  CHECK(IN(first, HcommWriteNbi(me.channel, me.buffer, me.buffer, 64)) == Error{12, "connecting"});
  CHECK(IN(first, HcommChannelNotifyRecord(me.channel, 0)) == 12);
  CHECK(IN(first, HcommChannelFence(me.channel)) == 0);

  CHECK(IN(second, me.Create(me.Wanted())) == 0);
  CHECK(SettledStatusesOf(first) + SettledStatusesOf(second) == "00");
  CHECK(AreJoined(first, 0, second, 0));
  CHECK(StatusesOf(first) + StatusesOf(second) == "00");
  CHECK(IN(first, HcommChannelGetNotifyNum(me.channel, &me.number32)) == 0);
  CHECK(VALUE_IN(first, me.number32) == 2);
  CHECK(IN(first, HcommChannelGetNotifyNum(me.channel, nullptr)) == 2);
}

TEST_CASE("A hundred polls with no sleep see 50 channels ready, paired by name") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kStarted);
  const auto create_and_poll = [](App&) {
    OR_RETURN(me.CreateNumbered(50, /*reversed=*/me.rank == 1));
    std::array<int32_t, 50> statuses{};
    for (uint32_t time_out = 0; time_out < 1000; time_out += 10) {
      OR_RETURN(HcommChannelGetStatus(me.channels.data(), 50, statuses.data()));
      int32_t result = 0;
      for (const int32_t status : statuses) result |= status;
      if (result == 0) return 0;
    }
    return -1;
  };
  auto in_d = std::async(std::launch::async, [&] { return ranks.d.Run(create_and_poll); });
  CHECK(ranks.p.Run(create_and_poll) == 0);
  CHECK(in_d.get() == 0);
  for (size_t i = 0; i < 50; ++i) CHECK(AreJoined(ranks.p, i, ranks.d, 49 - i));
}

TEST_CASE("Ends pair by name, port and role") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kStarted);
  Party& p = ranks.p;
  Party& d = ranks.d;
  // The lower address is the server, whether or not the other end says so.
  CHECK(CREATE_WITH(p, wanted.role = HCOMM_SOCKET_ROLE_RESERVED) == 0);
  CHECK(CREATE_WITH(d, wanted.role = HCOMM_SOCKET_ROLE_RESERVED) == 0);
  CHECK(CREATE_WITH(p, wanted.role = HCOMM_SOCKET_ROLE_RESERVED) == 0);
  CHECK(CREATE_WITH(d, wanted.port = 60001) == 0);
  // An old version has no name.
  CHECK(CREATE_WITH(p, wanted.channelName = nullptr) == 0);
  CHECK(CREATE_WITH(d, wanted.header.version = 3) == 0);
  CHECK(IN(p, CreateNamed('\xe4', 191)) == 0);
  CHECK(IN(d, CreateNamed('\xe4', 191)) == 0);
  CHECK(IN(p, HcommEndpointGetListenPort(me.endpoint, &me.number32)) == 0);
  const uint64_t port = VALUE_IN(p, me.number32);
  CHECK(CREATE_WITH(p, wanted.port = port) == 0);
  CHECK(CREATE_WITH(d, wanted.port = port) == 0);
  CHECK(SettledStatusesOf(p) + SettledStatusesOf(d) == "0000000000");
  for (size_t i = 0; i < 5; ++i) CHECK(AreJoined(p, i, d, i));

  CHECK(IN(p, HcommEndpointGetListenPort(me.endpoint, &me.number32)) == 0);
  CHECK(IN(d, HcommEndpointGetListenPort(me.endpoint, &me.number32)) == 0);
  CHECK(VALUE_IN(p, me.number32) == port);
  CHECK(VALUE_IN(d, me.number32) != port);
}

TEST_CASE("Ends may have IPv6 addresses") {
  Pair pair({}, Pair::kFresh);
  for (const int rank : {0, 1}) {
    CHECK((rank == 0 ? pair.p : pair.d).Run([rank](App&) {
      me.rank = rank;
      HcommChannelDesc wanted = me.Wanted();
      // It stands for this node also where loopback has no IPv6.
      wanted.remoteEndpoint.commAddr = {.type = COMM_ADDR_TYPE_IP_V6, .addr6 = in6addr_any};
      OR_RETURN(aclrtSetDevice(rank));
      OR_RETURN(HcommEndpointCreate(&wanted.remoteEndpoint, &me.endpoint));
      return me.Create(wanted);
    }) == 0);
  }
  CHECK(SettledStatusesOf(pair.p) + SettledStatusesOf(pair.d) == "00");
}

TEST_CASE("Ends that do not fit time out") {
  Pair pair(GENERATE(from_range(kBothTopologies)), Pair::kFresh);
  Party p({{"NPULINK_SOCKET", pair.p_daemon().socket()}, {"HCCL_CONNECT_TIMEOUT", "1"}}, kP);
  Party& d = pair.d;
  REQUIRE(IN(p, me.Start(0, {}, Memory::kMalloc)) == 0);
  REQUIRE(IN(d, me.Start(1, {}, Memory::kMalloc)) == 0);
  CHECK(IN(d, me.Create(me.Wanted("e4"))) == 0);
  CHECK(IN(p, me.Create(me.Wanted("\xe4"))) == 0);
  CHECK(CREATE_WITH(d, wanted.port = 1) == 0);
  CHECK(CREATE_WITH(p, wanted.port = 2) == 0);
  CHECK(CREATE_WITH(d, wanted.role = HCOMM_SOCKET_ROLE_CLIENT) == 0);
  CHECK(CREATE_WITH(p, wanted.role = HCOMM_SOCKET_ROLE_CLIENT) == 0);
  CHECK(SettledStatusesOf(p) == "333");
  CHECK(StatusesOf(d) == "111");
  CHECK(IN(p, HcommChannelNotifyRecord(me.channel, 0)) == Error{12, "HCCL_CONNECT_TIMEOUT"});
  CHECK(IN(p, HcommChannelDestroy(me.channels.data(), 3)) == 0);
}

TEST_CASE("The status of a list is given whole or not at all") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  Party& p = ranks.p;
  CHECK(IN(p, me.Create(me.Wanted("alone"))) == 0);
  CHECK(CREATE_WITH(p, wanted.notifyNum = 1) == 0);
  CHECK(CREATE_WITH(ranks.d, wanted.notifyNum = 2) == 0);
  CHECK(SettledStatusesOf(ranks.d) == "02");
  CHECK(StatusesOf(p) == "012");
  CHECK(p.Run([](App&) {
    std::vector<ChannelHandle> most(1'048'576, me.channels[0]);
    most.back() = me.channels[2];
    OR_RETURN(me.Poll(most));
    return me.statuses == std::string(most.size() - 1, '0') + "2" ? 0 : -1;
  }) == 0);

  const auto status = [] { return reinterpret_cast<int32_t*>(me.buffer); };
  CHECK(IN(p, HcommChannelGetStatus(nullptr, 0, status())) == 2);
  CHECK(IN(p, HcommChannelGetStatus(&me.channel, 1, nullptr)) == 2);
  CHECK(IN(p, HcommChannelGetStatus(&me.channel, 0, status())) == 1);
  CHECK(IN(p, HcommChannelGetStatus(&me.channel, 1'048'577, status())) == Error{1, "1048576"});
  CHECK((BufferOf(p) == Pattern(0)));
  CHECK(IN(p, me.Poll({me.channel, 0})) == Error{4, "entry 1"});
  CHECK(IN(p, app.output = me.statuses, 0).output == "77");

  // Also once a new channel has taken the old one's place.
  CHECK(IN(p, HcommChannelDestroy(&me.channels[1], 1)) == 0);
  CHECK(IN(p, me.Poll(me.channels)) == 4);
  CHECK(IN(p, me.Create(me.Wanted("alone"))) == 0);
  CHECK(IN(p, me.Poll(me.channels)) == Error{4, "entry 1"});
  CHECK(IN(p, app.output = me.statuses, 0).output == "7777");

  CHECK(IN(p, aclrtSetDevice(2)) == 0);
  CHECK(IN(p, me.Poll({me.channel})) == Error{4, "device 2"});
  CHECK(IN(p, HcommChannelDestroy(&me.channel, 1)) == 6);
  CHECK(IN(p, aclrtSetDevice(0)) == 0);
  CHECK(IN(p, me.Poll({me.channel})) == 0);
}

TEST_CASE("Of the products, only the Atlas 350 gives a channel's status") {
  const std::string product = GENERATE("any", "atlas-350", "a3", "a2-inference", "a2-training",
                                       "200i-a2", "inference", "training");
  CAPTURE(product);
  const Daemon daemon({"--product", product});
  Party p(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(p, me.Start(0, {}, Memory::kMalloc)) == 0);
  REQUIRE(IN(p, me.Create(me.Wanted())) == 0);
  if (product == "any" || product == "atlas-350") {
    CHECK(StatusesOf(p) == "1");
  } else {
    CHECK(IN(p, me.Poll(me.channels)) ==
          Error{5, "the product " + product + " does not support HcommChannelGetStatus"});
    CHECK(IN(p, app.output = me.statuses, 0).output == "7");
  }
}

TEST_CASE("Destroying stops at the first unknown channel") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined);
  Party& p = ranks.p;
  CHECK(IN(p, me.Create(me.Wanted("alone"))) == 0);
  CHECK(IN(p, HcommChannelDestroy(nullptr, 1)) == 2);
  CHECK(IN(p, HcommChannelDestroy(&me.channel, 0)) == 1);
  CHECK(p.Run([](App&) {
    const std::array list = {me.channels[0], ChannelHandle{12345}, me.channels[1]};
    return HcommChannelDestroy(list.data(), list.size());
  }) == Error{6, "entry 1"});
  CHECK(IN(p, me.Poll({me.channels[0]})) == 4);
  CHECK(IN(p, me.Poll({me.channels[1]})) == 0);
  CHECK(Eventually([&] { return StatusesOf(ranks.d) == "2"; }));

  // A channel outlives its endpoint.
  CHECK(IN(p, HcommEndpointDestroy(me.endpoint)) == 0);
  CHECK(IN(p, HcommChannelDestroy(&me.channel, 1)) == 0);
  CHECK(IN(p, HcommChannelDestroy(&me.channel, 1)) == 6);
}

TEST_CASE("An HCCS program need not poll, and stays on its node") {
  Ranks ranks({}, Ranks::kStarted,
              {COMM_PROTOCOL_HCCS, ENDPOINT_LOC_TYPE_DEVICE, COMM_ENGINE_AICPU_TS});
  const uint64_t remote = VALUE_IN(ranks.p, me.buffer);
  CHECK(IN(ranks.d, me.Create(me.Wanted())) == 0);
  auto read = std::async(std::launch::async, [&] {
    return IN(ranks.d,
              HcommReadNbi(me.channel, me.buffer, reinterpret_cast<void*>(remote), kBufferBytes));
  });
  CHECK(read.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
  CHECK(CREATE_WITH(ranks.p, wanted.port = 16666) == 0);
  CHECK(read.get() == 0);
  CHECK(IN(ranks.d, HcommChannelFence(me.channel)) == 0);
  CHECK((BufferOf(ranks.d) == Pattern(0)));

  CHECK(CREATE_WITH(ranks.p, wanted.remoteEndpoint.loc.device.devPhyId = 8) == 1);
  CHECK(ranks.p.Run([](App&) {
    EndpointDesc here = DescriptionOf(0, me.wiring);
    here.loc.device.serverIdx = 0;
    OR_RETURN(HcommEndpointCreate(&here, &me.endpoint));
    HcommChannelDesc wanted = me.Wanted();
    wanted.remoteEndpoint.loc.device.serverIdx = 1;
    return me.Create(wanted);
  }) == Error{5, "servers 0 and 1"});
}

}  // namespace
}  // namespace npulink::test
