// HCOMM on card memory, beside the application's own ACL.

#include <acl/acl.h>
#include <hcomm/hcomm_primitives.h>
#include <hcomm/hcomm_res.h>

#include <array>
#include <numeric>

#include "tests/support/child.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

constexpr size_t kNumbers = 100'000;
constexpr size_t kNumberBytes = kNumbers * sizeof(int32_t);

void Expect(int code, const char* call) {
  if (code != 0) throw std::runtime_error(std::string(call) + " gave " + std::to_string(code));
}

EndpointDesc CardEndpoint(uint32_t card) {
  EndpointDesc description;
  EndpointDescInit(&description, 1);
  description.protocol = COMM_PROTOCOL_HCCS;
  description.loc.locType = ENDPOINT_LOC_TYPE_DEVICE;
  description.loc.device.devPhyId = card;
  return description;
}

// Card 0 reads card 1's numbers, and then adds them once more.
const ChildProgram kHcommRanks("hcomm-ranks", [](const std::vector<std::string>& /*arguments*/) {
  std::array<EndpointHandle, 2> endpoints{};
  std::array<void*, 2> buffers{};
  std::array<HcommMemHandle, 2> memories{};
  std::array<ChannelHandle, 2> channels{};
  std::vector<int32_t> numbers(kNumbers);
  for (const int rank : {1, 0}) {
    Expect(aclrtSetDevice(rank), "aclrtSetDevice");
    Expect(aclrtMalloc(&buffers[rank], kNumberBytes, ACL_MEM_MALLOC_HUGE_FIRST), "aclrtMalloc");
    std::iota(numbers.begin(), numbers.end(), rank == 1 ? 0 : -7);
    Expect(aclrtMemcpy(buffers[rank], kNumberBytes, numbers.data(), kNumberBytes,
                       ACL_MEMCPY_HOST_TO_DEVICE),
           "aclrtMemcpy");
    const EndpointDesc own = CardEndpoint(rank);
    Expect(HcommEndpointCreate(&own, &endpoints[rank]), "HcommEndpointCreate");
    const CommMem memory{COMM_MEM_TYPE_DEVICE, buffers[rank], kNumberBytes};
    Expect(HcommMemReg(endpoints[rank], "numbers", &memory, &memories[rank]), "HcommMemReg");
    HcommChannelDesc wanted;
    HcommChannelDescInit(&wanted, 1);
    wanted.remoteEndpoint = CardEndpoint(1 - rank);
    wanted.role = rank == 0 ? HCOMM_SOCKET_ROLE_SERVER : HCOMM_SOCKET_ROLE_CLIENT;
    wanted.exchangeAllMems = true;
    Expect(HcommChannelCreate(endpoints[rank], COMM_ENGINE_AICPU_TS, &wanted, 1, &channels[rank]),
           "HcommChannelCreate");
  }
  void* exported = nullptr;
  uint32_t length = 0;
  CommMem remote{};
  Expect(HcommMemExport(endpoints[1], memories[1], &exported, &length), "HcommMemExport");
  Expect(HcommMemImport(endpoints[0], exported, length, &remote), "HcommMemImport");
  int32_t state = 1;
  if (!Eventually(
          [&] { return HcommChannelGetStatus(channels.data(), 1, &state) == 0 && state == 0; }))
    return 2;
  ThreadHandle thread = 0;
  const uint32_t notifies = 1;
  Expect(HcommThreadAlloc(COMM_ENGINE_CPU_TS, 1, &notifies, &thread), "HcommThreadAlloc");
  Expect(HcommReadOnThread(thread, channels[0], buffers[0], remote.addr, kNumberBytes),
         "HcommReadOnThread");
  Expect(HcommReadReduceOnThread(thread, channels[0], buffers[0], remote.addr, kNumbers,
                                 HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM),
         "HcommReadReduceOnThread");
  void* stream = nullptr;
  if (HcommThreadResGetInfo(thread, THREAD_RES_TYPE_STREAM, sizeof(stream), &stream) == 0) return 3;
  Expect(HcommFenceOnThread(thread), "HcommFenceOnThread");
  Expect(aclrtMemcpy(numbers.data(), kNumberBytes, buffers[0], kNumberBytes,
                     ACL_MEMCPY_DEVICE_TO_HOST),
         "aclrtMemcpy");
  return std::ranges::all_of(
             numbers,
             [&](const int32_t& number) { return number == 2 * (&number - numbers.data()); })
             ? 0
             : 4;
});

TEST_CASE("HCOMM reads and reduces card memory") {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment yet.
  setenv("ASCEND_HOME_PATH", BuildPath("tests/stand_in").c_str(), 1);
  // The vendor has these calls only on some products, which is not the point here.
  const Daemon daemon({"--driver", "ascend", "--product", "any"});
  const Finished finished =
      Run(kHcommRanks.Command(), {{"NPULINK_SOCKET", daemon.socket()},
                                  {"LD_LIBRARY_PATH", BuildPath("tests/stand_in/lib64")}});
  INFO(finished);
  CHECK(finished.exit_code == 0);
  CHECK_THAT(finished.err + daemon.Log(), !Catch::Contains("stand-in:"));
}

}  // namespace

}  // namespace npulink::test
