#include "client/core/memory/region_table.h"

#include <algorithm>
#include <utility>

namespace npulink::internal {

bool RegionTable::Add(const Registration& registration) {
  const base::Lock lock(mutex_);
  addressable_.reset();
  return registrations_.try_emplace(registration.key, registration).second;
}

std::vector<Registration> RegionTable::Remove(const Registration::Key& key) {
  const base::Lock lock(mutex_);
  std::vector<Registration> removed;
  if (auto node = registrations_.extract(key)) {
    removed.push_back(std::move(node.mapped()));
    addressable_.reset();
  }
  return removed;
}

std::vector<Registration> RegionTable::RemoveIf(
    absl::FunctionRef<bool(const Registration&)> condition) {
  const base::Lock lock(mutex_);
  std::vector<Registration> removed;
  for (auto entry = registrations_.begin(); entry != registrations_.end();) {
    if (condition(entry->second)) {
      removed.push_back(std::move(entry->second));
      entry = registrations_.erase(entry);
      addressable_.reset();
    } else {
      ++entry;
    }
  }
  return removed;
}

std::vector<Registration> RegionTable::All() const {
  const base::Lock lock(mutex_);
  std::vector<Registration> all;
  all.reserve(registrations_.size());
  for (const auto& [key, registration] : registrations_) all.push_back(registration);
  return all;
}

std::optional<RegionTable::CacheShape> RegionTable::ShapeOf(uint32_t endpoint,
                                                            uint64_t cache) const {
  const base::Lock lock(mutex_);
  const auto found = registrations_.find({endpoint, Registration::Kind::kCache, cache});
  if (found == registrations_.end()) return std::nullopt;
  const Registration& known = found->second;
  return CacheShape{known.regions.size(), known.blocks, known.block_bytes, known.format};
}

bool RegionTable::CopyIfAllowed(absl::Span<const ipc::StagingOrder::Piece> pieces,
                                absl::FunctionRef<void()> copy) {
  const base::Lock lock(mutex_);
  const AddressSet& registered = AddressableLocked();
  for (const ipc::StagingOrder::Piece& piece : pieces) {
    const Range range{piece.address, piece.length};
    if (!registered.Covers(range) || IsUnfencedLocked(range)) return false;
  }
  copy();
  return true;
}

std::vector<Range> RegionTable::Footprint(uint32_t endpoint,
                                          absl::Span<const ipc::Part> parts) const {
  const base::Lock lock(mutex_);
  std::vector<Range> memory;
  for (const auto& [header, list] : parts) {
    if (header.kind == ipc::PartKind::kRanges) {
      for (size_t i = 0; i < list.size(); i += 2) memory.push_back({list[i], list[i + 1]});
      continue;
    }
    const auto cache = registrations_.find({endpoint, Registration::Kind::kCache, header.cache});
    if (cache == registrations_.end()) continue;
    const std::vector<Region>& tensors = cache->second.regions;
    const size_t end = std::min(tensors.size(), size_t{header.first_tensor} + header.tensor_count);
    for (size_t i = header.first_tensor; i < end; ++i) memory.push_back(tensors[i].range);
  }
  return memory;
}

void RegionTable::MarkUnfenced(uint32_t cause, absl::Span<const Range> memory) {
  const base::Lock lock(mutex_);
  Unfenced& unfenced = unfenced_[cause];
  unfenced.ranges.insert(unfenced.ranges.end(), memory.begin(), memory.end());
  if (!memory.empty()) unfenced.addresses.reset();
  any_unfenced_ = true;
}

void RegionTable::MarkFenced(uint32_t cause) {
  if (!AnyUnfenced()) return;
  const base::Lock lock(mutex_);
  unfenced_.erase(cause);
  any_unfenced_ = !unfenced_.empty();
}

bool RegionTable::IsUnfenced(absl::Span<const Range> memory) const {
  const base::Lock lock(mutex_);
  for (const Range range : memory) {
    if (IsUnfencedLocked(range)) return true;
  }
  return false;
}

bool RegionTable::IsUnfencedLocked(Range range) const {
  return std::any_of(unfenced_.begin(), unfenced_.end(), [&](const auto& entry) {
    const Unfenced& unfenced = entry.second;
    if (!unfenced.addresses) unfenced.addresses.emplace(unfenced.ranges);
    return unfenced.addresses->Overlaps(range);
  });
}

const AddressSet& RegionTable::AddressableLocked() {
  if (!addressable_) {
    std::vector<Range> ranges;
    for (const auto& [key, registration] : registrations_) {
      for (const Region& region : registration.regions) {
        if (!region.opaque) ranges.push_back(region.range);
      }
    }
    addressable_.emplace(std::move(ranges));
  }
  return *addressable_;
}

}  // namespace npulink::internal
