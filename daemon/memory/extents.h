// The bytes at one end of a transfer, in order, with a hold on their regions.
//
// A block list is kept once for all the tensors that it applies to, and a pattern of rows once for
// all the blocks. So the size of this grows with tensors plus blocks, and not with the pieces.

#ifndef NPULINK_DAEMON_MEMORY_EXTENTS_H_
#define NPULINK_DAEMON_MEMORY_EXTENTS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "daemon/memory/region.h"
#include "driver/spans.h"
#include "proto/ipc/selection.h"

namespace npulink::daemon {

class Extents {
 public:
  // This is what a selection takes of each block: rows of `length` bytes, from the block's offset.
  struct Pattern {
    // Rows that touch are joined. The result is empty if a size or an offset would overflow.
    static std::optional<Pattern> Of(uint64_t length, std::array<ipc::Rows, 2> rows);

    uint64_t pieces() const { return rows[0].count * rows[1].count; }
    uint64_t bytes() const { return pieces() * length; }
    uint64_t OffsetOf(uint64_t piece) const {
      return piece / rows[1].count * rows[0].stride + piece % rows[1].count * rows[1].stride;
    }
    // This many bytes lie from the first that it takes to the last.
    uint64_t reach() const { return OffsetOf(pieces() - 1) + length; }
    // This is true only if no two pieces can overlap.
    bool IsPlainlyDisjoint() const;

    uint64_t length = 0;
    std::array<ipc::Rows, 2> rows;
  };

  struct Run {
    uint64_t offset;
    // The bytes of this run and those before it in the group, for one region.
    uint64_t end;
  };
  using Runs = absl::Span<const Run>;
  using Regions = absl::Span<const std::shared_ptr<const Region>>;

  // A group is some regions, and the runs to take from each of them in turn. The caller has
  // checked that every run lies within every region of its group.
  void AddRegion(std::shared_ptr<const Region> region);
  void AddRun(uint64_t offset, uint64_t length);
  // This takes the place of AddRun, once for a group.
  void AddBlocks(absl::Span<const uint64_t> blocks, uint64_t stride, uint64_t offset,
                 const Pattern& pattern);
  absl::Status CloseGroup();
  // Once for each part of the selection: what its blocks are declared to hold, or nothing.
  void Declare(absl::string_view format);

  uint64_t size() const { return size_; }
  uint64_t pieces() const { return pieces_; }
  size_t region_count() const { return regions_.size(); }
  // This says whether any of it is private memory. Slices then hold the client's addresses
  // throughout.
  bool staged() const { return staged_; }
  // This says whether any of it is device memory that the CPU cannot address. It is then not
  // staged.
  bool opaque() const { return opaque_; }
  // The result is what its parts are declared to hold. Empty unless that is known of them all.
  absl::string_view format() const { return undeclared_ ? "" : absl::string_view(format_); }

  // With a pattern, each run is one block. Without, each is one piece.
  void ForEachGroup(absl::FunctionRef<void(Regions, Runs, const Pattern*)> visit) const;
  // `visit` takes an offset and a length.
  template <typename Visit>
  static void ForEachRun(Runs runs, Visit visit) {
    uint64_t before = 0;
    for (const Run& run : runs) {
      visit(run.offset, run.end - before);
      before = run.end;
    }
  }

  // The reason of a region that has been revoked, if any.
  absl::Status CheckHeld() const;

  // Appends the pieces of `length` bytes from `position`, which must lie within the size. Returns
  // how many bytes that were: fewer than asked if `out` reached `max_pieces`.
  uint64_t Slice(uint64_t position, uint64_t length, size_t max_pieces, driver::Spans& out) const;

 private:
  struct Group {
    // The bytes of this group and those before it.
    uint64_t end;
    uint32_t regions_end;
    uint32_t runs_end;
    // This counts `patterns_` from 1, and is 0 for a group that has none.
    uint32_t pattern;
  };

  Group GroupBefore(size_t index) const { return index == 0 ? Group{} : groups_[index - 1]; }

  absl::InlinedVector<std::shared_ptr<const Region>, 2> regions_;
  absl::InlinedVector<Run, 2> runs_;
  absl::InlinedVector<Group, 1> groups_;
  std::vector<Pattern> patterns_;
  uint64_t size_ = 0;
  uint64_t pieces_ = 0;
  // These are the open group's bytes for one region, and the offset at which its last run ends.
  uint64_t open_bytes_ = 0;
  uint64_t open_reach_ = 0;
  uint32_t open_pattern_ = 0;
  std::string format_;
  bool undeclared_ = false;
  bool overflowed_ = false;
  bool staged_ = false;
  bool opaque_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_MEMORY_EXTENTS_H_
