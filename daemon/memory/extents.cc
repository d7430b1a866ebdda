#include "daemon/memory/extents.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace npulink::daemon {

std::optional<Extents::Pattern> Extents::Pattern::Of(uint64_t length,
                                                     std::array<ipc::Rows, 2> rows) {
  auto& [outer, inner] = rows;
  if (length == 0 || outer.count == 0 || inner.count == 0) return Pattern{};
  uint64_t bytes = length;
  uint64_t reach = length;
  for (const ipc::Rows& each : rows) {
    uint64_t extent = 0;
    if (__builtin_mul_overflow(bytes, each.count, &bytes) ||
        __builtin_mul_overflow(each.count - 1, each.stride, &extent) ||
        __builtin_add_overflow(reach, extent, &reach)) {
      return std::nullopt;
    }
  }
  for (int level = 0; level < 2 && (inner.count == 1 || inner.stride == length); ++level) {
    length *= inner.count;
    inner = std::exchange(outer, {});
  }
  return Pattern{length, rows};
}

bool Extents::Pattern::IsPlainlyDisjoint() const {
  auto [wide, narrow] = rows;
  if (wide.count == 1) return narrow.count == 1 || narrow.stride >= length;
  if (wide.stride < narrow.stride) std::swap(wide, narrow);
  return narrow.stride >= length && wide.stride >= (narrow.count - 1) * narrow.stride + length;
}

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

void Extents::AddBlocks(absl::Span<const uint64_t> blocks, uint64_t stride, uint64_t offset,
                        const Pattern& pattern) {
  if (pattern.pieces() == 1) {
    for (const uint64_t block : blocks) AddRun(block * stride + offset, pattern.length);
    return;
  }
  patterns_.push_back(pattern);
  open_pattern_ = patterns_.size();
  for (const uint64_t block : blocks) {
    overflowed_ |= __builtin_add_overflow(open_bytes_, pattern.bytes(), &open_bytes_);
    runs_.push_back({block * stride + offset, open_bytes_});
  }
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
  pieces_ += regions * (runs_.size() - before.runs_end) *
             (open_pattern_ == 0 ? 1 : patterns_.back().pieces());
  groups_.push_back({size_, static_cast<uint32_t>(regions_.size()),
                     static_cast<uint32_t>(runs_.size()), std::exchange(open_pattern_, 0)});
  return absl::OkStatus();
}

void Extents::Declare(absl::string_view format) {
  // Room for the caches of any model. Both ends leave out the same ones beyond it.
  constexpr size_t kMostBytes = 4096;
  undeclared_ |= format.empty();
  if (undeclared_ || format_.size() > kMostBytes || absl::EndsWith(format_, format)) return;
  absl::StrAppend(&format_, format_.empty() ? "" : " and then ", format);
}

void Extents::ForEachGroup(absl::FunctionRef<void(Regions, Runs, const Pattern*)> visit) const {
  Group before{};
  for (const Group& group : groups_) {
    visit(Regions(regions_).subspan(before.regions_end, group.regions_end - before.regions_end),
          Runs(runs_).subspan(before.runs_end, group.runs_end - before.runs_end),
          group.pattern == 0 ? nullptr : &patterns_[group.pattern - 1]);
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
    const driver::DeviceMemory* const memory = staged_ ? nullptr : region.segment.get();
    const auto has_room = [&] { return left > 0 && out.size() < max_pieces; };
    const auto take = [&](uint64_t offset, uint64_t most) {
      const uint64_t bytes = std::min(left, most);
      out.emplace_back(reinterpret_cast<void*>(base + offset), bytes, memory);
      within += bytes;
      position += bytes;
      left -= bytes;
    };
    for (const Run* run = std::ranges::upper_bound(first, last, within, {}, &Run::end);
         run != last && has_room(); ++run) {
      uint64_t skipped = within - (run == first ? 0 : run[-1].end);
      if (group->pattern == 0) {
        take(run->offset + skipped, run->end - within);
        continue;
      }
      const auto& [row_bytes, rows] = patterns_[group->pattern - 1];
      uint64_t inner = skipped / row_bytes % rows[1].count;
      uint64_t outer = skipped / row_bytes / rows[1].count;
      for (skipped %= row_bytes; outer < rows[0].count && has_room(); skipped = 0) {
        take(run->offset + outer * rows[0].stride + inner * rows[1].stride + skipped,
             row_bytes - skipped);
        if (++inner < rows[1].count) continue;
        inner = 0;
        ++outer;
      }
    }
  }
  return length - left;
}

}  // namespace npulink::daemon
