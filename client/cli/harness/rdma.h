// The RDMA devices of this machine that a measurement over RoCE uses.

#ifndef NPULINK_CLIENT_CLI_HARNESS_RDMA_H_
#define NPULINK_CLIENT_CLI_HARNESS_RDMA_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace npulink::harness {

struct RoceEnd {
  std::string device;
  std::string ip;
  // Soft-RoCE, where the CPU does the NIC's work.
  bool software = false;
};

// Node 0's end, and node 1's.
using RoceRail = std::array<RoceEnd, 2>;

// Two devices with active ports and RoCE v2 addresses in one subnet, or else one such device at
// both ends. It sends nothing. The error says what is missing.
absl::StatusOr<RoceRail> FindRoceRail();

// Lifts the locked-memory limit of this process, and so of its children, as far as it may. Gives
// the limit in bytes, or nothing if none applies.
std::optional<uint64_t> RaiseLockedMemoryLimit();

}  // namespace npulink::harness

#endif  // NPULINK_CLIENT_CLI_HARNESS_RDMA_H_
