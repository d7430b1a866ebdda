// Two linked endpoints of the native API, each with a session of its own in the test's process.

#ifndef NPULINK_TESTS_INTEGRATION_NATIVE_PAIR_H_
#define NPULINK_TESTS_INTEGRATION_NATIVE_PAIR_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "npulink/endpoint.h"
#include "npulink/session.h"
#include "tests/support/daemon.h"
#include "tests/support/guest.h"
#include "tests/support/testing.h"

namespace npulink::test {

// kTcp is the lane between a Cluster's two daemons, which in the guest is RoCE.
enum class Lane { kShm, kTcp };
// For GENERATE(from_range(...)). A run over RoCE leaves out the lane that has no use for it.
inline const std::vector<Lane> kLanes =
    OverRoce() ? std::vector{Lane::kTcp} : std::vector{Lane::kShm, Lane::kTcp};

enum class Memory { kShared, kPrivate };

inline constexpr uint64_t kNear = 1;
inline constexpr uint64_t kFar = 2;
inline constexpr uint8_t kCanary = 0xc5;

struct Party {
  Party(const Daemon& daemon, const EndpointOptions& options)
      : session(Unwrap(Session::Attach(daemon.socket()))),
        endpoint(Unwrap(Endpoint::Open(session, options))) {}

  Session session;
  // Outlives the endpoint, which may have it registered.
  std::vector<std::vector<uint8_t>> private_memory;
  std::unique_ptr<Endpoint> endpoint;
};

// A registered region full of canaries, which lasts as long as its party.
class Buffer {
 public:
  Buffer(Party& party, Memory memory, size_t size)
      : bytes_(memory == Memory::kShared
                   ? static_cast<uint8_t*>(Unwrap(party.session.Allocate(0, size)))
                   : party.private_memory.emplace_back(size).data(),
               size),
        region_(Unwrap(party.endpoint->RegisterRegion(bytes_.data(), size))) {
    Fill(kCanary);
  }

  uint8_t* data() const { return bytes_.data(); }
  RegionId region() const { return region_; }
  Range At(uint64_t offset, uint64_t length) const {
    return {reinterpret_cast<uintptr_t>(data()) + offset, length};
  }
  Range All() const { return At(0, bytes_.size()); }

  void Fill(uint8_t value) const { std::fill(bytes_.begin(), bytes_.end(), value); }
  void Scramble(uint64_t seed) const {
    std::mt19937_64 random(seed);
    for (size_t at = 0; at < bytes_.size(); at += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&bytes_[at], &word, std::min(sizeof(word), bytes_.size() - at));
    }
  }

  std::vector<uint8_t> Contents() const { return {bytes_.begin(), bytes_.end()}; }
  bool Holds(const std::vector<uint8_t>& expected) const { return Contents() == expected; }
  bool IsAll(uint8_t value) const { return Holds(std::vector<uint8_t>(bytes_.size(), value)); }

 private:
  absl::Span<uint8_t> bytes_;
  RegionId region_;
};

// Borrows the range, as a selection does.
inline Selection Only(const Range& range) { return absl::MakeConstSpan(&range, 1); }

struct Pair {
  explicit Pair(Lane lane)
      : cluster({.nodes = lane == Lane::kTcp ? 2 : 1}),
        far_node(lane == Lane::kTcp ? 1 : 0),
        far_name(Cluster::Ip(far_node) + ":26000"),
        near(cluster[0], {.device = 0, .cluster_id = kNear}),
        far(cluster[far_node], {.device = 1, .cluster_id = kFar, .name = far_name}) {
    REQUIRE_OK(near.endpoint->Link({{kFar, far_name}}, kPatience).at(0));
  }

  absl::Status Pull(const Buffer& from, const Buffer& to,
                    std::chrono::milliseconds timeout = kPatience) const {
    return near.endpoint->Pull(kFar, Only(from.All()), Only(to.All()), timeout);
  }

  Cluster cluster;
  int far_node;
  std::string far_name;
  Party near;
  Party far;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_NATIVE_PAIR_H_
