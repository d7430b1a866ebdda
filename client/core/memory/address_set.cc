#include "client/core/memory/address_set.h"

#include <algorithm>

namespace npulink::internal {
namespace {

uint64_t End(Range range) { return range.address + std::min(range.length, ~range.address); }

}  // namespace

AddressSet::AddressSet(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.address < b.address; });
  for (const Range range : ranges) {
    if (range.length == 0) continue;
    if (intervals_.empty() || intervals_.back().end < range.address) {
      intervals_.push_back({range.address, End(range)});
    } else {
      intervals_.back().end = std::max(intervals_.back().end, End(range));
    }
  }
}

bool AddressSet::Covers(Range range) const {
  if (range.length == 0) return true;
  const Interval* interval = From(range.address);
  return interval != nullptr && interval->begin <= range.address &&
         range.length <= interval->end - range.address;
}

bool AddressSet::Overlaps(Range range) const {
  const Interval* interval = From(range.address);
  return range.length != 0 && interval != nullptr && interval->begin < End(range);
}

const AddressSet::Interval* AddressSet::From(uint64_t address) const {
  const auto found = std::partition_point(intervals_.begin(), intervals_.end(),
                                          [&](Interval each) { return each.end <= address; });
  return found == intervals_.end() ? nullptr : &*found;
}

}  // namespace npulink::internal
