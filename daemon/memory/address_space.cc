#include "daemon/memory/address_space.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

using absl::StrCat;

// Over all parts of one selection.
constexpr size_t kMaxSelectedTensors = size_t{1} << 20;

std::string NameOf(uint64_t cache, const Scope& scope) {
  return StrCat(scope.whose, " cache ", static_cast<int64_t>(cache));
}

// This gives nothing for a cache that has no bytes, or more than there are addresses.
std::optional<uint64_t> TensorBytes(const Cache& cache) {
  uint64_t bytes = 0;
  if (cache.blocks == 0 || cache.block_bytes == 0 || cache.block_stride < cache.block_bytes ||
      __builtin_mul_overflow(cache.blocks - 1, cache.block_stride, &bytes) ||
      __builtin_add_overflow(bytes, cache.block_bytes, &bytes)) {
    return std::nullopt;
  }
  return bytes;
}

absl::Status CheckShape(const ipc::PartHeader& part, const Cache& cache, uint64_t block_bytes,
                        uint64_t reach, const Scope& scope) {
  const auto has = [&] { return StrCat(NameOf(part.cache, scope), " has "); };
  const uint64_t tensors_end = uint64_t{part.first_tensor} + part.tensor_count;
  if ((part.flags & ipc::PartHeader::kAllTensors) != 0 &&
      part.tensor_count != cache.tensors.size()) {
    return absl::InvalidArgumentError(
        StrCat(has(), cache.tensors.size(), " tensors, and the other end has ", part.tensor_count));
  }
  if (tensors_end > cache.tensors.size()) {
    return absl::OutOfRangeError(
        StrCat(has(), cache.tensors.size(), " tensors, and the transfer needs ", tensors_end));
  }
  if ((part.flags & ipc::PartHeader::kWholeBlocks) != 0 && part.length != cache.block_bytes) {
    return absl::InvalidArgumentError(StrCat(has(), "blocks of ", cache.block_bytes,
                                             " bytes, and the other end of ", part.length));
  }
  if (block_bytes != cache.block_bytes && cache.block_stride != cache.block_bytes) {
    return absl::InvalidArgumentError(
        StrCat(has(), "gaps between its blocks, so it cannot be cut with another stride"));
  }
  if (reach > block_bytes || part.offset > block_bytes - reach) {
    return absl::OutOfRangeError(StrCat(has(), "blocks of ", block_bytes, " bytes, too few for ",
                                        reach, " at offset ", part.offset));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddressSpace::Add(const std::vector<std::shared_ptr<Region>>& regions,
                               std::vector<Cache> caches) {
  const base::Lock lock(mutex_);
  std::vector<uint64_t> added_regions;
  std::vector<CacheKey> added_caches;
  const auto insert_all = [&]() -> absl::Status {
    mutex_.AssertHeld();
    for (const auto& region : regions) {
      RETURN_IF_ERROR(Insert(region));
      added_regions.push_back(region->id);
    }
    for (Cache& cache : caches) {
      const CacheKey key = cache.key;
      RETURN_IF_ERROR(Insert(std::move(cache)));
      added_caches.push_back(key);
    }
    return absl::OkStatus();
  };
  absl::Status status = insert_all();
  if (!status.ok()) {
    for (const uint64_t id : added_regions) Erase(id, nullptr);
    for (const CacheKey& key : added_caches) caches_.erase(key);
  }
  return status;
}

absl::Status AddressSpace::Insert(const std::shared_ptr<Region>& region) {
  if (region->length == 0 || region->length > UINT64_MAX - region->address) {
    return absl::InvalidArgumentError(StrCat("a region cannot have ", region->length,
                                             " bytes at 0x", absl::Hex(region->address)));
  }
  if (regions_.size() >= kMaxRegions) {
    return absl::ResourceExhaustedError(
        StrCat("a process may have ", kMaxRegions, " allocations, tensors and regions"));
  }
  if (!regions_.emplace(region->id, region).second) {
    return absl::AlreadyExistsError(StrCat("region ", region->id, " exists"));
  }
  Index& index = indexes_[region->endpoint];
  index.regions.emplace(std::pair(region->address, region->id), region);
  index.longest = std::max(index.longest, region->length);
  return absl::OkStatus();
}

absl::Status AddressSpace::Insert(Cache cache) {
  const std::string name = StrCat("cache ", static_cast<int64_t>(cache.key.id));
  if (cache.block_stride == 0) cache.block_stride = cache.block_bytes;
  const uint64_t tensor_bytes = TensorBytes(cache).value_or(0);
  if (tensor_bytes == 0 || cache.tensors.empty() || cache.tensors.size() > kMaxSelectedTensors) {
    return absl::InvalidArgumentError(StrCat(name, " cannot have ", cache.tensors.size(),
                                             " tensors of ", cache.blocks, " blocks of ",
                                             cache.block_bytes, " bytes"));
  }
  for (const uint64_t id : cache.tensors) {
    const auto region = regions_.find(id);
    if (region == regions_.end() || region->second->endpoint != cache.key.endpoint ||
        region->second->length < tensor_bytes) {
      return absl::InvalidArgumentError(StrCat(
          name, " needs region ", id, " to be its endpoint's, with ", tensor_bytes, " bytes"));
    }
  }
  if (caches_.size() >= kMaxRegions) {
    return absl::ResourceExhaustedError(StrCat("a process may have ", kMaxRegions, " caches"));
  }
  const CacheKey key = cache.key;
  if (caches_.emplace(key, std::move(cache)).second) return absl::OkStatus();
  return absl::AlreadyExistsError(StrCat(name, " is already registered"));
}

void AddressSpace::Erase(uint64_t region_id, const Fence& fence) {
  const auto entry = regions_.extract(region_id);
  if (entry.empty()) return;
  static const absl::Status& reason =
      *new absl::Status(absl::CancelledError("the memory was unregistered or freed under it"));
  Region& region = *entry.mapped();
  region.Revoke(reason, fence);
  const auto index = indexes_.find(region.endpoint);
  index->second.regions.erase({region.address, region.id});
  if (index->second.regions.empty()) indexes_.erase(index);
}

void AddressSpace::Remove(absl::Span<const uint64_t> regions, absl::Span<const CacheKey> caches,
                          const Fence& fence) {
  const base::Lock lock(mutex_);
  for (const CacheKey& key : caches) caches_.erase(key);
  for (const uint64_t id : regions) Erase(id, fence);
}

void AddressSpace::RemoveEndpoint(uint32_t endpoint, const Fence& fence) {
  const base::Lock lock(mutex_);
  caches_.erase(caches_.lower_bound({endpoint, 0}), caches_.upper_bound({endpoint, UINT64_MAX}));
  while (indexes_.contains(endpoint)) {
    Erase(indexes_.at(endpoint).regions.begin()->second->id, fence);
  }
}

size_t AddressSpace::region_count() const {
  const base::Lock lock(mutex_);
  return regions_.size();
}

size_t AddressSpace::cache_count() const {
  const base::Lock lock(mutex_);
  return caches_.size();
}

absl::StatusOr<Extents> AddressSpace::Resolve(absl::Span<const uint64_t> selection,
                                              const Scope& scope) const {
  ASSIGN_OR_RETURN(const std::vector<ipc::Part> parts, ipc::DecodeSelection(selection));
  return Resolve(absl::MakeConstSpan(parts), scope);
}

absl::StatusOr<Extents> AddressSpace::Resolve(absl::Span<const ipc::Part> parts,
                                              const Scope& scope) const {
  Extents extents;
  const base::Lock lock(mutex_);
  for (const ipc::Part& part : parts) {
    if (part.header.kind == ipc::PartKind::kTableBlocks) {
      return absl::InvalidArgumentError("only a hand-over has a block table");
    }
    if (part.header.kind != ipc::PartKind::kBlocks) extents.Declare("");
    RETURN_IF_ERROR(part.header.kind == ipc::PartKind::kBlocks ? AddBlocks(part, scope, extents)
                                                               : AddRanges(part, scope, extents));
  }
  return extents;
}

absl::Status AddressSpace::AddBlocks(const ipc::Part& part, const Scope& scope,
                                     Extents& extents) const {
  const ipc::PartHeader& header = part.header;
  const auto found = caches_.find({scope.endpoint, header.cache});
  if (found == caches_.end()) {
    return absl::NotFoundError(StrCat(NameOf(header.cache, scope), " is not registered"));
  }
  const Cache& cache = found->second;
  const uint64_t block_bytes = header.stride != 0 ? header.stride : cache.block_bytes;
  if (const auto first = regions_.find(cache.tensors.front());
      scope.for_peer && first != regions_.end() && first->second->local_only) {
    return absl::InvalidArgumentError(StrCat(
        NameOf(header.cache, scope), " is not remote_accessible: its owner keeps peers from it"));
  }
  const std::optional<Extents::Pattern> pattern = Extents::Pattern::Of(header.length, header.rows);
  if (!pattern) return absl::OutOfRangeError("the rows of a block add up to more than 2^64 bytes");
  RETURN_IF_ERROR(CheckShape(header, cache, block_bytes, pattern->reach(), scope));
  const bool recut = block_bytes != cache.block_bytes;
  const bool whole_blocks = !recut && pattern->length == block_bytes;
  extents.Declare(whole_blocks ? absl::string_view(cache.format) : "");
  if (extents.region_count() + header.tensor_count > kMaxSelectedTensors) {
    return absl::InvalidArgumentError(
        StrCat("a transfer may name ", kMaxSelectedTensors, " tensors; split it"));
  }

  const uint64_t tensor_bytes = *TensorBytes(cache);
  for (const uint64_t id :
       absl::MakeSpan(cache.tensors).subspan(header.first_tensor, header.tensor_count)) {
    const auto region = regions_.find(id);
    // The id may have been released, and even used again.
    if (region == regions_.end() || !scope.Has(*region->second) ||
        region->second->length < tensor_bytes) {
      return absl::NotFoundError(
          StrCat("the memory of ", NameOf(header.cache, scope), " has been freed"));
    }
    extents.AddRegion(region->second);
  }
  const uint64_t blocks = recut ? tensor_bytes / block_bytes : cache.blocks;
  for (const uint64_t block : part.list) {
    if (block >= blocks) {
      return absl::OutOfRangeError(StrCat("block ", block, " is out of range: ",
                                          NameOf(header.cache, scope), " has ", blocks, " blocks"));
    }
  }
  extents.AddBlocks(part.list, recut ? block_bytes : cache.block_stride, header.offset, *pattern);
  return extents.CloseGroup();
}

const std::shared_ptr<Region>* AddressSpace::Find(uint64_t address, uint64_t length,
                                                  const Scope& scope) const {
  const auto found = indexes_.find(scope.endpoint);
  if (found == indexes_.end()) return nullptr;
  const Index& index = found->second;
  for (auto next = index.regions.upper_bound({address, UINT64_MAX});
       next != index.regions.begin();) {
    const std::shared_ptr<Region>& region = (--next)->second;
    if (address - region->address > index.longest) break;
    if (scope.Has(*region) && region->Contains(address, length)) return &region;
  }
  return nullptr;
}

absl::Status AddressSpace::AddRanges(const ipc::Part& part, const Scope& scope,
                                     Extents& extents) const {
  const Region* current = nullptr;
  for (size_t i = 0; i < part.list.size(); i += 2) {
    const uint64_t address = part.list[i];
    const uint64_t length = part.list[i + 1];
    if (length == 0) continue;
    if (current == nullptr || !current->Contains(address, length)) {
      const std::shared_ptr<Region>* region = Find(address, length, scope);
      if (region == nullptr) {
        return absl::OutOfRangeError(StrCat("the ", length, " bytes at ", scope.whose,
                                            " address 0x", absl::Hex(address),
                                            " do not lie within one registered region"));
      }
      if (current != nullptr) RETURN_IF_ERROR(extents.CloseGroup());
      extents.AddRegion(*region);
      current = region->get();
    }
    extents.AddRun(address - current->address, length);
  }
  return extents.CloseGroup();
}

}  // namespace npulink::daemon
