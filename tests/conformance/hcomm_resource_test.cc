// HCOMM's endpoints, memory and threads, and the library as it is installed.

#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "tests/conformance/hcomm_rank.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

HcommResult CreateEndpoint(CommProtocol protocol, EndpointLocType location, int rank = 0) {
  const EndpointDesc description = DescriptionOf(rank, {protocol, location});
  return HcommEndpointCreate(&description, &me.pointer);
}

HcommResult AllocateThreads(CommEngine engine, uint32_t count, uint32_t notifies) {
  return HcommThreadAlloc(engine, count, &notifies, me.threads.data());
}

TEST_CASE("The initialisers leave the vendor's values") {
  std::array<HcommChannelDesc, 2> channels{};
  REQUIRE(HcommChannelDescInit(channels.data(), 2) == 0);
  const HcommChannelDesc& last = channels.back();
  CHECK(last.header.version == 4);
  CHECK(last.header.magicWord == 0x0fcf0f0f);
  CHECK(last.header.size == 360);
  CHECK(last.header.reserved == 0);
  CHECK(last.role == -1);
  CHECK(last.remoteEndpoint.protocol == -1);
  CHECK(last.qos == 0xFFFFFFFF);
  CHECK(last.roceAttr.queueNum == 0xFFFFFFFF);
  CHECK(last.port + last.notifyNum + last.memHandleNum + last.exchangeAllMems == 0);
  CHECK(!(last.memHandles || last.socket || last.roceAttr.srcPortList || last.channelName));

  ThreadConfig config;
  REQUIRE(ThreadConfigInit(&config, 1) == 0);
  CHECK(config.header.version == 1);
  CHECK(config.header.magicWord == 0x0f0f0f2f);
  CHECK(config.header.size == 32);
  CHECK(config.notifyNumPerThread == 0);

  CHECK(EndpointDescInit(nullptr, 0) == 0);
  CHECK(EndpointDescInit(nullptr, 1) == 2);
  CHECK(HcommChannelDescInit(nullptr, 0) == 0);
  CHECK(HcommChannelDescInit(nullptr, 1) == 2);
  CHECK(ThreadConfigInit(nullptr, 0) == 2);

  std::string text = "....";
  CHECK(memcpy_s(text.data(), 4, "ab", 2) == EOK);
  CHECK(memset_s(&text[2], 1, 'c', 2) != EOK);
  CHECK(text == "abc.");
}

TEST_CASE("An endpoint needs a device, and a protocol that fits its place") {
  const Daemon daemon;
  Party p(daemon.ClientEnvironment(), kP);
  constexpr auto kHost = ENDPOINT_LOC_TYPE_HOST;
  constexpr auto kDevice = ENDPOINT_LOC_TYPE_DEVICE;
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_ROCE, kHost)) == Error{15, "aclrtSetDevice"});
  CHECK(IN(p, HcommMemAlloc(&me.pointer, 64)) == 15);
  CHECK(IN(p, me.AllocateThreads()) == 15);
  REQUIRE(IN(p, aclrtSetDevice(0)) == 0);

  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_ROCE, ENDPOINT_LOC_TYPE_RESERVED)) == 1);
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_HCCS, kHost)) == Error{1, "HcommEndpointCreate: "});
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_UBOE, kHost)) == 1);
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_SIO, kDevice)) == 1);
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_HCCS, kDevice, 8)) == Error{1, "devPhyId is 8"});
  CHECK(IN(p, CreateEndpoint(COMM_PROTOCOL_UB_CTP, kDevice)) == Error{5, "UB"});
  CHECK(IN(p, HcommEndpointCreate(nullptr, &me.endpoint)) == 2);
  CHECK(VALUE_IN(p, me.pointer) == 0);

  const EndpointDesc description = DescriptionOf(0);
  CHECK(IN(p, HcommEndpointCreate(&description, nullptr)) == 2);
  CHECK(p.Run([description](App&) {
    bool has = true;
    OR_RETURN(HcommEndpointCheckFeature(HCOMM_ENDPOINT_FEATURE_NDA, &description, &has));
    return has ? -1 : 0;
  }) == 0);
}

TEST_CASE("HCOMM without a daemon, or with a wrong time-out, says so") {
  const TempDir folder;
  Party alone({{"NPULINK_SOCKET", folder.Path("none.sock")}}, kP);
  CHECK(IN(alone, CreateEndpoint(COMM_PROTOCOL_ROCE, ENDPOINT_LOC_TYPE_HOST)) ==
        Error{15, "none.sock"});

  const Daemon daemon;
  const auto variable = GENERATE("HCCL_CONNECT_TIMEOUT", "HCCL_EXEC_TIMEOUT");
  Party p({{"NPULINK_SOCKET", daemon.socket()}, {variable, "soon"}}, kP);
  CHECK(IN(p, me.Start(0, {}, Memory::kMalloc)) == Error{1, variable});
}

TEST_CASE("Memory is registered, exported, imported and released") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kStarted);
  Party& p = ranks.p;
  Party& d = ranks.d;
  CHECK(IN(p, me.Register(me.buffer, 0)) == 1);
  CHECK(IN(p, me.Register(nullptr, 64)) == Error{2, "addr is null"});
  CHECK(IN(p, HcommMemReg(me.endpoint, "tag", nullptr, &me.pointer)) == 2);
  CHECK(IN(p, me.imported = {COMM_MEM_TYPE_INVALID, me.buffer, 64},
           HcommMemReg(me.endpoint, "tag", &me.imported, &me.pointer)) == 1);
  CHECK(IN(p, me.Register(me.buffer, kBufferBytes)) == 0);
  CHECK(VALUE_IN(p, me.registered) != VALUE_IN(p, me.memory));
  CHECK(IN(p, HcommMemUnreg(me.endpoint, me.registered)) == 0);
  CHECK(IN(p, HcommMemUnreg(me.endpoint, me.registered)) == 6);
  CHECK(IN(p, HcommMemUnreg(me.endpoint, nullptr)) == 2);
  CHECK(IN(p, HcommMemExport(me.endpoint, me.registered, &me.pointer, &me.number32)) == 6);
  CHECK(IN(p, HcommMemExport(me.endpoint, me.memory, nullptr, &me.number32)) == 2);

  const Exported theirs = ExportOf(p);
  const auto import = [&](uint32_t skip, uint32_t length) {
    return IN(d, HcommMemImport(me.endpoint, &theirs.bytes[skip], length, &me.imported));
  };
  const auto unimport = [&] {
    return IN(d, HcommMemUnimport(me.endpoint, theirs.bytes.data(), theirs.length));
  };
  CHECK(unimport() == 6);
  CHECK(import(0, 0) == 1);
  CHECK(import(0, 159) == 4);
  CHECK(import(1, theirs.length) == 1);
  CHECK(import(0, theirs.length) == 0);
  CHECK(VALUE_IN(d, me.imported.addr) == VALUE_IN(p, me.buffer));
  CHECK(VALUE_IN(d, me.imported.size) == kBufferBytes);
  CHECK(import(0, theirs.length) == 20);
  CHECK(unimport() == 20);
  CHECK(unimport() == 0);
  CHECK(unimport() == 6);

  CHECK(IN(p, HcommMemAlloc(&me.pointer, 0)) == 1);
  CHECK(IN(p, HcommMemAlloc(nullptr, 64)) == 2);
  CHECK(IN(p, HcommMemAlloc(&me.pointer, SIZE_MAX)) == 3);
  CHECK(IN(p, HcommMemFree(nullptr)) == 0);
  CHECK(IN(p, HcommMemFree(me.buffer)) == 0);
  CHECK(IN(p, HcommMemFree(me.buffer)) == 1);

  CHECK(IN(p, HcommEndpointDestroy(me.endpoint)) == 0);
  CHECK(IN(p, HcommEndpointDestroy(me.endpoint)) == 6);
  CHECK(IN(p, me.Register(nullptr, 0)) == 6);
  CHECK(IN(p, HcommEndpointDestroy(nullptr)) == 6);
}

TEST_CASE("A thread's arguments are checked, and a freed one is gone") {
  const Daemon daemon;
  Party p(daemon.ClientEnvironment(), kP);
  REQUIRE(IN(p, me.Start(0, {}, Memory::kAclrtMalloc)) == 0);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_CPU_TS, 0, 1)) == 1);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_CPU_TS, 1001, 1)) == 1);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_CPU_TS, 1, 65)) == 1);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_AIV, 1, 1)) == 1);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_RESERVED, 1, 1)) == 1);
  CHECK(IN(p, HcommThreadAlloc(COMM_ENGINE_CPU_TS, 1, nullptr, &me.thread)) == 2);
  CHECK(IN(p, HcommThreadAlloc(COMM_ENGINE_CPU_TS, 1, &me.number32, nullptr)) == 2);
  CHECK(VALUE_IN(p, me.threads[0]) == 0);
  CHECK(IN(p, AllocateThreads(COMM_ENGINE_AICPU_TS, 2, 0)) == 0);
  CHECK(IN(p, HcommThreadNotifyWaitOnThread(me.threads[0], 0, 1)) == 1);

  REQUIRE(IN(p, me.AllocateThreads()) == 0);
  CHECK(IN(p, HcommThreadResGetInfo(0, THREAD_RES_TYPE_STREAM, 8, &me.pointer)) == 2);
  CHECK(IN(p, HcommThreadResGetInfo(me.thread, THREAD_RES_TYPE_INVALID, 8, &me.pointer)) == 5);
  CHECK(IN(p, HcommThreadResGetInfo(me.thread, THREAD_RES_TYPE_STREAM, 4, &me.pointer)) == 1);
  CHECK(IN(p, HcommThreadResGetInfo(me.thread, THREAD_RES_TYPE_STREAM, 8, &me.pointer)) == 0);

  // A wait without a limit does not keep the thread, and what is behind it never runs.
  CHECK(IN(p, HcommThreadNotifyWaitOnThread(me.thread, 0, 0)) == 0);
  CHECK(IN(p, HcommLocalCopyOnThread(me.thread, me.buffer, me.buffer + 64, 64)) == 0);
  CHECK(IN(p, HcommThreadFree(nullptr, 1)) == 2);
  CHECK(IN(p, HcommThreadFree(&me.thread, 0)) == 1);
  CHECK(IN(p, HcommThreadFree(&me.thread, 1)) == 0);
  CHECK((BufferOf(p) == Pattern(0)));
  CHECK(IN(p, aclrtSynchronizeStream(me.pointer)) == ACL_ERROR_RT_INVALID_HANDLE);
  CHECK(IN(p, HcommThreadFree(me.threads.data(), 2)) == 6);
  CHECK(IN(p, HcommLocalCopyOnThread(me.thread, me.buffer, me.buffer + 64, 64)) == 6);
  CHECK(IN(p, me.Synchronize(1)) == 0);
}

TEST_CASE("Another process's handles, and handles of another kind, change nothing") {
  Ranks ranks(GENERATE(from_range(kBothTopologies)), Ranks::kJoined, kQueuedRoce);
  const uint64_t foreign_endpoint = VALUE_IN(ranks.p, me.endpoint);
  const uint64_t foreign_memory = VALUE_IN(ranks.p, me.memory);
  const uint64_t foreign_thread = VALUE_IN(ranks.p, me.thread);
  const uint64_t foreign_channel = VALUE_IN(ranks.p, me.channel);
  Party& d = ranks.d;
  const uint64_t channel = VALUE_IN(d, me.channel);

  for (const uint64_t handle : {foreign_endpoint, foreign_memory, foreign_thread, foreign_channel,
                                channel + 1, channel ^ (uint64_t{1} << 40), UINT64_MAX}) {
    CAPTURE(handle);
    CHECK(IN(d, HcommEndpointDestroy(reinterpret_cast<void*>(handle))) == 6);
    CHECK(IN(d, HcommMemUnreg(me.endpoint, reinterpret_cast<void*>(handle))) == 6);
    CHECK(IN(d, HcommChannelConfigDestroy(reinterpret_cast<void*>(handle))) == 6);
    CHECK(IN(d, HcommThreadFree(&handle, 1)) == 6);
    CHECK(IN(d, HcommThreadNotifyRecordOnThread(me.thread, handle, 0)) == 6);
    CHECK(IN(d, HcommWriteOnThread(handle, me.channel, me.remote, me.buffer, 64)) == 6);
    CHECK(IN(d, HcommWriteOnThread(me.thread, handle, me.remote, me.buffer, 64)) == 6);
    CHECK(IN(d, HcommWriteNbi(handle, me.remote, me.buffer, 64)) == 6);
    CHECK(IN(d, HcommChannelFence(handle)) == 6);
    CHECK(IN(d, HcommChannelGetNotifyNum(handle, &me.number32)) == 6);
    CHECK(IN(d, me.Poll({me.channel, handle})) == 4);
    CHECK(IN(d, HcommChannelDestroy(&handle, 1)) == 6);
  }
  CHECK(IN(d, HcommEndpointDestroy(me.memory)) == 6);
  CHECK(IN(d, HcommMemUnreg(me.endpoint, me.endpoint)) == 6);

  CHECK(IN(d, HcommReadOnThread(me.thread, me.channel, me.buffer, me.remote, kBufferBytes)) == 0);
  CHECK(IN(d, me.Synchronize()) == 0);
  CHECK((BufferOf(d) == Pattern(0)));
}

TEST_CASE("A child forked after the first use is refused, and its parent's channel lives") {
  Ranks ranks({}, Ranks::kJoined);
  CHECK(ranks.d.Run([](App&) {
    const pid_t child = fork();
    if (child == 0) {
      _exit(HcommWriteNbi(me.channel, me.remote, me.buffer, 64) != 15 ||
            HcommChannelDestroy(&me.channel, 1) != 15 || HcommThreadFree(&me.thread, 1) != 15 ||
            HcommEndpointDestroy(me.endpoint) != 15);
    }
    int outcome = -1;
    waitpid(child, &outcome, 0);
    return outcome;
  }) == 0);
  CHECK(StatusesOf(ranks.d) == "0");
}

TEST_CASE("The example builds from the installed files, and HCOMM needs no ACL library") {
  // A sanitized library loads only into a sanitized program.
#ifdef __SANITIZE_ADDRESS__
  const std::string sanitize = "-fsanitize=address,undefined";
#else
  const std::string sanitize;
#endif
  const TempDir folder;
  const Daemon daemon;
  const Finished finished = Run({"sh", "-ec", R"(
        cd "$WORK"
        cmake --install "$BUILD" --component Unspecified --prefix "$PWD/prefix" >&2
        export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig
        for language in "c -std=c11" "c++ -std=c++11" "c++ -std=c++20"; do
          cc -x $language $FLAGS -fsyntax-only "$HEADERS" $(pkg-config --cflags npulink-cann-comm)
        done
        echo 'int main() { return HcommMemFree(0); }' |
          cc -x c -include hcomm_res.h - $FLAGS -o bare $(pkg-config --cflags --libs npulink-cann-comm)
        ./bare
        ldd bare | grep -o 'libhcomm.so.0 =>\|libacl\|libascend'
        cc -std=c11 $FLAGS "$EXAMPLE" -o example $(pkg-config --cflags --libs npulink-cann)
        ./example)"},
                                {{"NPULINK_SOCKET", daemon.socket()},
                                 {"WORK", folder.path()},
                                 {"BUILD", BuildPath("")},
                                 {"HEADERS", SourcePath("tests/conformance/hcomm_headers.c")},
                                 {"EXAMPLE", SourcePath("client/examples/hcomm_channel.c")},
                                 {"FLAGS", "-Wall -Wextra -Wpedantic -Werror " + sanitize}});
  INFO(finished);
  CHECK(finished.exit_code == 0);
  CHECK(finished.out == "libhcomm.so.0 =>\nthe server got: hello over a channel\n");
}

}  // namespace
}  // namespace npulink::test
