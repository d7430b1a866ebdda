#include "client/cann/hixl/regions.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "client/cann/common/handle_table.h"
#include "proto/base/status_macros.h"

namespace npulink::hixl {
namespace {

std::string Describe(Range range) {
  return absl::StrCat("the ", range.length, " bytes at 0x", absl::Hex(range.address));
}

absl::Status CheckNoWrap(Range range) {
  if (range.length <= ~range.address) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(Describe(range), " run past the end of the address space"));
}

bool Holds(Range outer, Range inner) {
  return outer.address <= inner.address &&
         inner.address + inner.length <= outer.address + outer.length;
}

}  // namespace

absl::StatusOr<::hixl::MemHandle> Regions::Register(Range range, ::hixl::MemType type) {
  if (type != ::hixl::MEM_DEVICE && type != ::hixl::MEM_HOST) {
    return absl::InvalidArgumentError(
        absl::StrCat("memory type ", type, " is not MEM_DEVICE or MEM_HOST"));
  }
  RETURN_IF_ERROR(CheckNoWrap(range));
  const base::Lock changing(change_mutex_);
  if (const base::Lock reading(table_mutex_);
      const Region* old = Overlapping(tables_[type], range)) {
    if (Holds(old->range, range) && Holds(range, old->range)) return old->handle;
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(range), " overlap ", Describe(old->range), ", which are registered"));
  }
  Region region{.range = range, .handle = cann::NewHandle()};
  for (Endpoint* endpoint : endpoints_) {
    const absl::StatusOr<RegionId> id =
        endpoint->RegisterRegion(reinterpret_cast<void*>(range.address), range.length);
    if (!id.ok()) {
      Release(region).IgnoreError();
      return id.status();
    }
    region.ids.push_back(*id);
  }
  places_[region.handle] = {type, range.address};
  const base::Lock lock(table_mutex_);
  return tables_[type].emplace(range.address, std::move(region)).first->second.handle;
}

absl::Status Regions::Deregister(::hixl::MemHandle handle) {
  const base::Lock changing(change_mutex_);
  const auto place = places_.extract(handle);
  if (!place) return absl::OkStatus();
  base::Lock lock(table_mutex_);
  const auto region = tables_[place.mapped().first].extract(place.mapped().second);
  lock.unlock();
  return Release(region.mapped());
}

absl::StatusOr<std::vector<size_t>> Regions::FindUnregistered(
    absl::Span<const Range> ranges) const {
  std::vector<size_t> unregistered;
  const base::Lock lock(table_mutex_);
  // Neighbours mostly share a region.
  const Region* region = nullptr;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const Range range = ranges[i];
    RETURN_IF_ERROR(CheckNoWrap(range));
    if (range.length == 0 || (region != nullptr && Holds(region->range, range))) continue;
    region = nullptr;
    for (const Table& table : tables_) {
      if (region != nullptr && Holds(region->range, range)) break;
      if (const Region* found = Overlapping(table, range)) region = found;
    }
    if (region == nullptr) {
      unregistered.push_back(i);
    } else if (!Holds(region->range, range)) {
      return absl::OutOfRangeError(absl::StrCat("descriptor ", i, ": ", Describe(range),
                                                " lie only partly in the local region of ",
                                                Describe(region->range)));
    }
  }
  return unregistered;
}

const Regions::Region* Regions::Overlapping(const Table& table, Range range) {
  auto next = table.lower_bound(range.address + range.length);
  if (next == table.begin()) return nullptr;
  const Region& last = (--next)->second;
  return last.range.address + last.range.length > range.address ? &last : nullptr;
}

absl::Status Regions::Release(const Region& region) {
  absl::Status status;
  for (size_t i = 0; i < region.ids.size(); ++i) {
    status.Update(endpoints_[i]->UnregisterRegion(region.ids[i]));
  }
  return status;
}

}  // namespace npulink::hixl
