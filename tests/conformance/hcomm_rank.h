// The HCOMM application that a test drives in a Party, where it is called `me`.
//
//   CHECK(IN(ranks.d, HcommWriteNbi(me.channel, me.remote, me.buffer, 64)) == HCCL_SUCCESS);

#ifndef NPULINK_TESTS_CONFORMANCE_HCOMM_RANK_H_
#define NPULINK_TESTS_CONFORMANCE_HCOMM_RANK_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "hccl/hccl_res.h"
#include "hcomm/hcomm_primitives.h"
#include "hcomm/hcomm_res.h"
#include "tests/conformance/party.h"

// The value of an integer expression in the party.
#define VALUE_IN(party, ...) \
  std::stoull(IN(party, app.output = std::to_string(uint64_t(__VA_ARGS__)), 0).output)

// Within a step: ends it with the code of a call that fails.
#define OR_RETURN(call) \
  if (const HcommResult failure = (call); failure != 0) return failure

namespace npulink::test {

// More than one frame between daemons.
inline constexpr size_t kBufferBytes = 300'000;

// What a buffer holds after Fill(seed).
std::string Pattern(uint32_t seed);

struct Wiring {
  CommProtocol protocol = COMM_PROTOCOL_ROCE;
  EndpointLocType location = ENDPOINT_LOC_TYPE_HOST;
  CommEngine engine = COMM_ENGINE_CPU;
};
inline constexpr Wiring kQueuedRoce = {COMM_PROTOCOL_ROCE, ENDPOINT_LOC_TYPE_DEVICE,
                                       COMM_ENGINE_AICPU_TS};

// Rank r has device r and the address of node r.
EndpointDesc DescriptionOf(int rank, Wiring wiring = {});

struct Rank {
  // Takes the device, and makes the endpoint and a registered buffer that holds Pattern(rank).
  HcommResult Start(int number, Wiring chosen, Memory kind);
  HcommResult Fill(uint32_t seed) const;
  // Sets `registered`.
  HcommResult Register(void* address, uint64_t bytes);

  // To the other rank, with all memory and two notifies. Rank 0 is the server.
  HcommChannelDesc Wanted(const char* name = "pair") const;
  // Both add to `channels`.
  HcommResult Create(HcommChannelDesc wanted);
  HcommResult CreateNumbered(int count, bool reversed = false);
  template <typename Change>
  HcommResult CreateWith(Change change) {
    HcommChannelDesc wanted = Wanted();
    change(wanted);
    return Create(wanted);
  }
  // Sets `statuses` to a digit for each handle, or to 7 where the call wrote none.
  HcommResult Poll(const std::vector<ChannelHandle>& handles);

  // Two, with two notifies each.
  HcommResult AllocateThreads();
  HcommResult Synchronize(int index = 0) const;
  aclrtStream StreamOf(int index) const;

  int rank = 0;
  Wiring wiring;
  EndpointHandle endpoint = nullptr;
  // One more byte than kBufferBytes may be touched, and is not registered.
  char* buffer = nullptr;
  HcommMemHandle memory = nullptr;
  HcommMemHandle registered = nullptr;
  // The other rank's buffer.
  char* remote = nullptr;
  std::vector<ChannelHandle> channels;
  // The last of them.
  ChannelHandle channel = 0;
  std::string statuses;
  std::array<ThreadHandle, 2> threads{};
  // The first of them.
  ThreadHandle thread = 0;

  // For calls' results.
  void* pointer = nullptr;
  uint32_t number32 = 0;
  CommMem imported{};
};
inline Rank me;

struct Exported {
  std::array<char, 200> bytes{};
  uint32_t length = 0;
};

// P is rank 0, and D is rank 1.
class Ranks : public Pair {
 public:
  enum Stage {
    // Each has an endpoint and a registered buffer.
    kStarted,
    // Each has also imported the other's buffer, and has a ready channel and two threads.
    kJoined,
  };

  Ranks(Setting setting, Stage stage, Wiring wiring = {});
};

// These throw if a call fails.
Exported ExportOf(Party& party);
std::string BufferOf(Party& party);
// Of all of the party's channels.
std::string StatusesOf(Party& party);
// The same, once none is connecting.
std::string SettledStatusesOf(Party& party);

}  // namespace npulink::test

#endif  // NPULINK_TESTS_CONFORMANCE_HCOMM_RANK_H_
