#ifndef NPULINK_CLIENT_CORE_MEMORY_ADDRESS_SET_H_
#define NPULINK_CLIENT_CORE_MEMORY_ADDRESS_SET_H_

#include <cstdint>
#include <vector>

#include "npulink/selection.h"

namespace npulink::internal {

// The union of some ranges. One that runs past the end of the address space stops there.
class AddressSet {
 public:
  AddressSet() = default;
  explicit AddressSet(std::vector<Range> ranges);

  bool Covers(Range range) const;
  bool Overlaps(Range range) const;

 private:
  struct Interval {
    uint64_t begin;
    uint64_t end;
  };

  // The first interval that ends after the address, or null.
  const Interval* From(uint64_t address) const;

  // The intervals are in order, and never adjacent.
  std::vector<Interval> intervals_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_MEMORY_ADDRESS_SET_H_
