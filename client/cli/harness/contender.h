// The ways of moving blocks that a measurement compares. A new one is a Mover and a Contender.

#ifndef NPULINK_CLIENT_CLI_HARNESS_CONTENDER_H_
#define NPULINK_CLIENT_CLI_HARNESS_CONTENDER_H_

#include <array>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/harness/pool.h"
#include "client/cli/harness/wire.h"
#include "client/cli/harness/workload.h"

namespace npulink::harness {

// Whether decode or prefill makes the call.
enum class Operation { kPull, kPush };

// Prefill has device 0 of node 0. Decode has device 1, of node 0 for shm and of node 1 otherwise.
enum class Transport { kShm, kTcp, kRoce };

struct Scenario {
  Workload workload;
  Transport transport = Transport::kTcp;
  Memory memory = Memory::kDevice;
  Operation operation = Operation::kPull;

  int NodeOf(Side side) const { return side == Side::kDecode && transport != Transport::kShm; }
  static int DeviceOf(Side side) { return side == Side::kDecode; }
};

// The prefill or the decode process. It outlives its movers.
struct Party {
  // The address of that side's node.
  const std::string& ip(Side of) const { return ips[scenario.NodeOf(of)]; }

  Scenario scenario;
  Side side;
  Pool pool;
  // To the other party, for addresses and the like.
  Wire peer;
  std::array<std::string, 2> ips;
};

// One party's half of a contender. Both parties make each call at the same moment, and the slower
// one's time counts.
class Mover {
 public:
  virtual ~Mover() = default;

  // Of one that needs memory of a special kind: the pool that takes the place of the party's.
  virtual const Pool* own_pool() const { return nullptr; }
  virtual absl::Status Link() { return absl::OkStatus(); }
  // When both have returned, the blocks are in decode's pool.
  virtual absl::Status Move(const BlockTable& table) = 0;
  virtual absl::Status Unlink() { return absl::OkStatus(); }
};

struct Contender {
  const char* name;
  // Untimed. Both parties call it at the same moment.
  absl::StatusOr<std::unique_ptr<Mover>> (*open)(const Party& party);
};

// The LLM-DataDist API, through the daemons.
extern const Contender kNpulink;
// One thread of decode, from its own copy of prefill's pool.
extern const Contender kMemcpy;
// One TCP connection, with vectored calls straight on the pools.
extern const Contender kSocket;

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_CONTENDER_H_
