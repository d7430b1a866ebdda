// What the cases of hand_over_test share. In a pair, the near party decodes and the far one
// prefills.

#ifndef NPULINK_TESTS_INTEGRATION_HAND_OVER_RIG_H_
#define NPULINK_TESTS_INTEGRATION_HAND_OVER_RIG_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "npulink/v1/operator.pb.h"
#include "tests/integration/native_pair.h"
#include "tests/support/relay.h"

namespace npulink::test {

using Code = absl::StatusCode;
using BlockList = std::vector<uint64_t>;
using Catch::Contains;
using std::chrono::milliseconds;

// A time-out that no passing test reaches, and that outlasts any wait for a result.
inline constexpr milliseconds kLong = 3 * kPatience;
// How long a test watches for what must not happen.
inline constexpr milliseconds kWhile{100};
inline constexpr uint8_t kScribble = 0x5c;

inline const BlockList kOffered = {5, 2, 7};
inline const BlockList kClaimed = {1, 6, 0};

inline KvLayout SmallModel(uint32_t tp_size = 1, uint32_t tp_rank = 0) {
  return {.layers = 3,
          .kv_heads = 4,
          .head_size = 6,
          .element_type = "bfloat16",
          .element_bytes = 2,
          .block_tokens = 5,
          .tp_size = tp_size,
          .tp_rank = tp_rank};
}

// Three of its blocks are 3 MiB, and so many frames of a lane.
inline KvLayout LargeModel() {
  KvLayout layout = SmallModel();
  layout.layers = 4;
  layout.head_size = 128;
  layout.block_tokens = 128;
  return layout;
}

// One rank's share of a model's cache: eight blocks, registered, and at first full of canaries.
// Each byte of a request depends on its cache id, tensor, block, head, token and place in the head.
class Pool {
 public:
  static constexpr uint64_t kBlocks = 8;

  Pool(Party& party, const KvLayout& layout, Memory memory = Memory::kShared, uint64_t id = 1)
      : cache_{id, layout},
        heads_(std::max(1U, layout.kv_heads / layout.tp_size)),
        head_bytes_(layout.head_size * layout.element_bytes),
        block_bytes_(heads_ * layout.block_tokens * head_bytes_),
        tensors_(layout.layers * layout.tensors_per_layer) {
    const size_t size = tensors_ * kBlocks * block_bytes_;
    bytes_ = {memory == Memory::kShared
                  ? static_cast<uint8_t*>(Unwrap(party.session.Allocate(0, size)))
                  : party.private_memory.emplace_back(size).data(),
              size};
    Fill(kCanary);
    CacheLayout registered{.blocks = kBlocks, .block_bytes = block_bytes_};
    for (uint32_t tensor = 0; tensor < tensors_; ++tensor) {
      registered.tensors.push_back(&bytes_[At(tensor, 0)]);
    }
    REQUIRE_OK(party.endpoint->RegisterCache(id, registered));
  }

  const KvCache& cache() const { return cache_; }
  uint8_t* data() const { return bytes_.data(); }
  // Borrows the list.
  Blocks Select(const BlockList& blocks) const {
    return {
        .cache = cache_.id, .tensor_count = tensors_, .indices = blocks, .length = block_bytes_};
  }

  OfferOptions Offering(const std::string& key, milliseconds lease = kLong) const {
    return {.key = key, .caches = {cache_}, .blocks = kOffered, .lease = lease};
  }
  ClaimOptions Claiming(const std::string& key, milliseconds timeout = kLong) const {
    return {
        .key = key, .sources = {kFar}, .caches = {cache_}, .blocks = kClaimed, .timeout = timeout};
  }

  struct Part {
    uint64_t skipped_blocks = 0;
    uint32_t layers = UINT32_MAX;
  };
  // Puts the request into the blocks.
  void Write(const BlockList& blocks, uint32_t layers = UINT32_MAX) const {
    Compose(bytes_, blocks, {.layers = layers});
  }
  // Whether that part of the request is in the blocks, with canaries all around.
  bool Holds(const BlockList& blocks, Part part = {0, UINT32_MAX}) const {
    return WrongBytes(blocks, part) == 0;
  }
  size_t WrongBytes(const BlockList& blocks, Part part = {0, UINT32_MAX}) const {
    std::vector<uint8_t> expected(bytes_.size(), kCanary);
    Compose(absl::MakeSpan(expected), blocks, part);
    if (absl::MakeSpan(expected) == bytes_) return 0;
    return std::inner_product(expected.begin(), expected.end(), bytes_.begin(), size_t{0},
                              std::plus(), std::not_equal_to());
  }
  // The first bytes of a block of the first tensor.
  std::string Opening(uint64_t block) const {
    return {reinterpret_cast<const char*>(&bytes_[At(0, block)]), 16};
  }

  void Fill(uint8_t value) const { std::memset(bytes_.data(), value, bytes_.size()); }
  size_t Count(uint8_t value) const { return std::ranges::count(bytes_, value); }
  bool IsAll(uint8_t value) const {
    return bytes_[0] == value && bytes_.subspan(1) == bytes_.first(bytes_.size() - 1);
  }

 private:
  size_t At(uint32_t tensor, uint64_t block) const {
    return (tensor * kBlocks + block) * block_bytes_;
  }

  void Compose(absl::Span<uint8_t> out, const BlockList& blocks, Part part) const {
    const KvLayout& layout = cache_.layout;
    const uint32_t first_head = layout.tp_rank * layout.kv_heads / layout.tp_size;
    const uint32_t tensors = std::min(part.layers, layout.layers) * layout.tensors_per_layer;
    for (uint32_t tensor = 0; tensor < tensors; ++tensor) {
      for (size_t block = 0; block < blocks.size(); ++block) {
        for (uint32_t row = 0; row < heads_ * layout.block_tokens; ++row) {
          const uint64_t head = layout.heads_first ? row / layout.block_tokens : row % heads_;
          const uint64_t token = layout.heads_first ? row % layout.block_tokens : row / heads_;
          const uint64_t name = cache_.id << 40 | uint64_t{tensor} << 32 |
                                (block + part.skipped_blocks) << 24 | (first_head + head) << 16 |
                                token;
          Spell(name, out.subspan(At(tensor, blocks[block]) + row * head_bytes_, head_bytes_));
        }
      }
    }
  }

  static void Spell(uint64_t name, absl::Span<uint8_t> row) {
    for (size_t at = 0; at < row.size(); at += sizeof(name)) {
      name = (name ^ name >> 31) * 0x9e3779b97f4a7c15 + 1;
      std::memcpy(&row[at], &name, std::min(sizeof(name), row.size() - at));
    }
  }

  KvCache cache_;
  uint32_t heads_;
  uint64_t head_bytes_;
  uint64_t block_bytes_;
  uint32_t tensors_;
  absl::Span<uint8_t> bytes_;
};

// Borrows the blocks, as a selection does.
inline Selection Only(const Blocks& blocks) { return absl::MakeConstSpan(&blocks, 1); }

// A Pair with relays between its daemons. Payload goes toward node 0.
struct RelayedPair {
  explicit RelayedPair(const std::vector<std::string>& flags = kPatientPeers)
      : cluster(flags),
        near(cluster[0], {.device = 0, .cluster_id = kNear}),
        far(cluster[1], {.device = 1, .cluster_id = kFar, .name = far_name}) {
    Link();
  }

  void Link() const { REQUIRE_OK(near.endpoint->Link({{kFar, far_name}}, kPatience).at(0)); }

  RelayedCluster cluster;
  std::string far_name = Cluster::Ip(1) + ":26000";
  Party near;
  Party far;
};

// The result, which must come without the help of a kLong time-out.
inline absl::Status ResultOf(const Operation& operation) {
  const std::optional<absl::Status> result = operation.Await(kPatience);
  REQUIRE(result.has_value());
  UNSCOPED_INFO("the result is " << *result);
  return *result;
}
inline Code CodeOf(const Operation& operation) { return ResultOf(operation).code(); }

struct Tally {
  uint64_t offers = 0;
  uint64_t claims = 0;

  bool operator==(const Tally&) const = default;
};

// Whether the daemon comes to keep just so many for its sessions.
[[nodiscard]] inline bool ComesToKeep(const Daemon& daemon, Tally expected) {
  Tally kept;
  const bool reached = Eventually([&] {
    kept = {};
    const v1::GetStatusResponse status = daemon.Status();
    for (const v1::SessionInfo& session : status.sessions()) {
      kept.offers += session.offers();
      kept.claims += session.claims();
    }
    return kept == expected;
  });
  UNSCOPED_INFO("it keeps " << kept.offers << " offers and " << kept.claims << " claims");
  return reached;
}

// Hands a request over in caches of its own. All that was on the lane before has then arrived.
inline void CheckHandOverWorks(Party& prefill, Party& decode) {
  constexpr uint64_t kCache = 99;
  const Pool source(prefill, SmallModel(), Memory::kShared, kCache);
  const Pool destination(decode, SmallModel(), Memory::kPrivate, kCache);
  source.Write(kOffered);
  const Offer offer = Unwrap(prefill.endpoint->StartOffer(source.Offering("afterwards")));
  CHECK_OK(ResultOf(Unwrap(decode.endpoint->StartClaim(destination.Claiming("afterwards")))));
  CHECK_OK(ResultOf(offer));
  CHECK(destination.Holds(kClaimed));
  CHECK_OK(prefill.endpoint->UnregisterCache(kCache));
  CHECK_OK(decode.endpoint->UnregisterCache(kCache));
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_HAND_OVER_RIG_H_
