#include "client/cli/hardware/card_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::hardware {
namespace {

using driver::VendorAcl;

constexpr std::array<uint32_t, 2> kHeadSizes = {512, 64};
constexpr uint32_t kBlockTokens = 128;
constexpr uint32_t kElementBytes = 2;
constexpr size_t kTensorAlignment = 2 << 20;
constexpr size_t kMappingBytes = 20 << 20;
constexpr size_t kSegmentBytes = size_t{4} << 30;

// No two words are alike, in any cache.
void Pattern(uint32_t seed, size_t tensor, uint64_t block, absl::Span<uint64_t> words) {
  std::iota(words.begin(), words.end(), uint64_t{seed} << 48 | tensor << 32 | block << 16);
}

}  // namespace

std::vector<uint64_t> Shape::Blocks(uint32_t seed) const {
  std::vector<uint64_t> list(blocks);
  std::iota(list.begin(), list.end(), 0);
  std::shuffle(list.begin(), list.end(), std::mt19937(seed));
  list.resize(blocks / 2);
  return list;
}

uint64_t Shape::moved_bytes() const {
  return uint64_t{layers} * (blocks / 2) * (kHeadSizes[0] + kHeadSizes[1]) * kBlockTokens *
         kElementBytes;
}

absl::StatusOr<void*> CardCache::Allocate(const Session& session, int device, size_t bytes) {
  if (kind_ == MemoryKind::kHost) return session.Allocate(kHostMemory, bytes);
  void* start = nullptr;
  if (kind_ == MemoryKind::kPlain) {
    RETURN_IF_ERROR(acl_.allocate(&start, bytes, 0));
    return start;
  }
  if (segment_ == nullptr)
    RETURN_IF_ERROR(acl_.reserve_address(&segment_, kSegmentBytes, 0, nullptr, 1));
  start = static_cast<std::byte*>(segment_) + used_;
  for (used_ += bytes; mapped_ < used_; mapped_ += kMappingBytes) {
    const VendorAcl::PhysicalMemory wanted{.device = static_cast<uint32_t>(device)};
    void* handle = nullptr;
    RETURN_IF_ERROR(acl_.allocate_handle(&handle, kMappingBytes, &wanted, 0));
    RETURN_IF_ERROR(
        acl_.map(static_cast<std::byte*>(segment_) + mapped_, kMappingBytes, 0, handle, 0));
  }
  return start;
}

absl::StatusOr<std::vector<KvCache>> CardCache::AllocateAndRegister(const Session& session,
                                                                    Endpoint& endpoint,
                                                                    int device) {
  std::vector<KvCache> caches;
  for (const uint32_t head_size : kHeadSizes) {
    CacheLayout layout{.blocks = shape_.blocks,
                       .block_bytes = uint64_t{head_size} * kBlockTokens * kElementBytes};
    for (uint32_t layer = 0; layer < shape_.layers; ++layer) {
      size_t room = layout.blocks * layout.block_bytes + kTensorAlignment;
      ASSIGN_OR_RETURN(void* start, Allocate(session, device, room));
      layout.tensors.push_back(std::align(kTensorAlignment, room - kTensorAlignment, start, room));
      tensors_.push_back({layout.tensors.back(), layout.block_bytes});
    }
    caches.push_back({caches.size() + 1,
                      {.layers = shape_.layers,
                       .tensors_per_layer = 1,
                       .kv_heads = 1,
                       .head_size = head_size,
                       .element_type = "bfloat16",
                       .element_bytes = kElementBytes,
                       .block_tokens = kBlockTokens}});
    RETURN_IF_ERROR(endpoint.RegisterCache(caches.back().id, layout));
  }
  return caches;
}

absl::Status CardCache::Copy(void* to, const void* from, size_t bytes,
                             VendorAcl::CopyKind kind) const {
  if (kind_ != MemoryKind::kHost) return acl_.copy(to, bytes, from, bytes, kind);
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

absl::Status CardCache::Fill(uint32_t seed) const {
  std::vector<uint64_t> words;
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const size_t block_words = tensors_[tensor].block_bytes / sizeof(uint64_t);
    words.resize(shape_.blocks * block_words);
    for (uint64_t block = 0; block < shape_.blocks; ++block)
      Pattern(seed, tensor, block, {&words[block * block_words], block_words});
    RETURN_IF_ERROR(Copy(tensors_[tensor].address, words.data(), words.size() * sizeof(uint64_t),
                         VendorAcl::kHostToDevice));
  }
  return absl::OkStatus();
}

absl::Status CardCache::Check(uint32_t seed, uint32_t source_seed,
                              const std::vector<uint64_t>& from,
                              const std::vector<uint64_t>& to) const {
  std::vector<uint64_t> found;
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    std::vector<uint64_t> expected(tensors_[tensor].block_bytes / sizeof(uint64_t));
    found.resize(shape_.blocks * expected.size());
    RETURN_IF_ERROR(Copy(found.data(), tensors_[tensor].address, found.size() * sizeof(uint64_t),
                         VendorAcl::kDeviceToHost));
    for (uint64_t block = 0; block < shape_.blocks; ++block) {
      const size_t i = std::ranges::find(to, block) - to.begin();
      Pattern(i < to.size() ? source_seed : seed, tensor, i < to.size() ? from[i] : block,
              absl::MakeSpan(expected));
      if (!std::equal(expected.begin(), expected.end(), &found[block * expected.size()])) {
        return absl::DataLossError(
            absl::StrCat("block ", block, " of tensor ", tensor, " has the wrong bytes"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace npulink::hardware
