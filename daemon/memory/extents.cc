#include "daemon/memory/extents.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace npulink::daemon {

void Extents::AddRegion(std::shared_ptr<const Region> region) {
  staged_ |= region->data == nullptr;
  opaque_ |= region->opaque;
  regions_.push_back(std::move(region));
}

void Extents::AddRun(uint64_t offset, uint64_t length) {
  if (length == 0) return;
  if (open_bytes_ == 0 || offset != open_reach_) runs_.push_back({offset, 0});
  overflowed_ |= __builtin_add_overflow(open_bytes_, length, &open_bytes_);
  runs_.back().end = open_bytes_;
  open_reach_ = offset + length;
}

absl::Status Extents::CloseGroup() {
  if (staged_ && opaque_) {
    return absl::InvalidArgumentError(
        "one end of a transfer cannot mix device memory with private host memory; split it, or "
        "get the host memory from npulink");
  }
  const Group before = GroupBefore(groups_.size());
  const uint64_t regions = regions_.size() - before.regions_end;
  uint64_t bytes = 0;
  if (overflowed_ || __builtin_mul_overflow(regions, std::exchange(open_bytes_, 0), &bytes) ||
      __builtin_add_overflow(size_, bytes, &size_)) {
    return absl::InvalidArgumentError("the pieces add up to more than 2^64 bytes");
  }
  pieces_ += regions * (runs_.size() - before.runs_end);
  groups_.push_back(
      {size_, static_cast<uint32_t>(regions_.size()), static_cast<uint32_t>(runs_.size())});
  return absl::OkStatus();
}

void Extents::Declare(absl::string_view format) {
  // Room for the caches of any model. Both ends leave out the same ones beyond it.
  constexpr size_t kMostBytes = 4096;
  undeclared_ |= format.empty();
  if (undeclared_ || format_.size() > kMostBytes || absl::EndsWith(format_, format)) return;
  absl::StrAppend(&format_, format_.empty() ? "" : " and then ", format);
}

void Extents::ForEachGroup(absl::FunctionRef<void(Regions, Runs)> visit) const {
  Group before{};
  for (const Group& group : groups_) {
    visit(Regions(regions_).subspan(before.regions_end, group.regions_end - before.regions_end),
          Runs(runs_).subspan(before.runs_end, group.runs_end - before.runs_end));
    before = group;
  }
}

absl::Status Extents::CheckHeld() const {
  for (const auto& region : regions_) {
    if (region->revoked()) return region->reason();
  }
  return absl::OkStatus();
}

uint64_t Extents::Slice(uint64_t position, uint64_t length, size_t max_pieces,
                        driver::Spans& out) const {
  uint64_t left = length;
  while (left > 0 && out.size() < max_pieces) {
    // Each turn stays within one region of one group.
    const Group* group = std::ranges::upper_bound(groups_, position, {}, &Group::end);
    const Group before = GroupBefore(group - groups_.data());
    const Run* const first = runs_.data() + before.runs_end;
    const Run* const last = runs_.data() + group->runs_end;
    const uint64_t share = last[-1].end;
    const Region& region = *regions_[before.regions_end + (position - before.end) / share];
    const uint64_t base = staged_ ? region.address : reinterpret_cast<uintptr_t>(region.data);

    uint64_t within = (position - before.end) % share;
    for (const Run* run = std::ranges::upper_bound(first, last, within, {}, &Run::end);
         run != last && left > 0 && out.size() < max_pieces; ++run) {
      const uint64_t skipped = within - (run == first ? 0 : run[-1].end);
      const uint64_t bytes = std::min(left, run->end - within);
      out.push_back({reinterpret_cast<void*>(base + run->offset + skipped), bytes});
      within += bytes;
      position += bytes;
      left -= bytes;
    }
  }
  return length - left;
}

}  // namespace npulink::daemon
