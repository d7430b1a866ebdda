// Finds the ranges that hold a given one. They may overlap.

#ifndef NPULINK_CLIENT_CANN_HCOMM_RANGE_INDEX_H_
#define NPULINK_CLIENT_CANN_HCOMM_RANGE_INDEX_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "npulink/selection.h"

namespace npulink::hcomm {

class RangeIndex {
 public:
  void Add(Range range, uint64_t id) {
    lengths_[{range.address, id}] = range.length;
    longest_ = std::max(longest_, range.length);
  }
  void Remove(Range range, uint64_t id) { lengths_.erase({range.address, id}); }

  // Offers each range that holds all of `wanted`, until `take` takes one. Returns whether it did.
  bool Offer(Range wanted, absl::FunctionRef<bool(Range range, uint64_t id)> take) const {
    for (auto next = lengths_.upper_bound({wanted.address, UINT64_MAX});
         next != lengths_.begin();) {
      const auto& [key, length] = *--next;
      const uint64_t offset = wanted.address - key.first;
      if (offset >= longest_) break;
      if (offset < length && wanted.length <= length - offset &&
          take({key.first, length}, key.second)) {
        return true;
      }
    }
    return false;
  }

 private:
  // By address and id.
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> lengths_;
  uint64_t longest_ = 0;
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_RANGE_INDEX_H_
