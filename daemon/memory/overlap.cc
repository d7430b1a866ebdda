#include "daemon/memory/overlap.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/selection.h"

namespace npulink::daemon {
namespace {

// Room for two full selections on one tensor.
constexpr size_t kMaxInterleavedPieces = 2 * ipc::kMaxSelectionWords;

enum Use : uint8_t { kWritten, kRead };

struct Stretch {
  uint64_t begin;
  uint64_t end;
  Use of;
};

// A hull reaches from the first to the last byte that a group takes of one region.
struct Hull : Stretch {
  uint64_t region_address;
  Extents::Runs runs;
  const Extents::Pattern* pattern;
};

// `visit` takes the offset and the reach of each run, which covers the gaps between its rows too.
template <typename Visit>
void ForEachReach(Extents::Runs runs, const Extents::Pattern* pattern, Visit visit) {
  const uint64_t reach = pattern != nullptr ? pattern->reach() : 0;
  Extents::ForEachRun(runs, [&](uint64_t offset, uint64_t length) {
    visit(offset, pattern != nullptr ? reach : length);
  });
}

void AddHulls(const Extents& extents, Use of, std::vector<Hull>& hulls) {
  extents.ForEachGroup([&](Extents::Regions regions, Extents::Runs runs,
                           const Extents::Pattern* pattern) {
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
    ForEachReach(runs, pattern, [&](uint64_t offset, uint64_t length) {
      begin = std::min(begin, offset);
      end = std::max(end, offset + length);
    });
    if (end == 0) return;
    for (const auto& region : regions) {
      hulls.push_back(
          {{region->address + begin, region->address + end, of}, region->address, runs, pattern});
    }
  });
}

// Two stretches clash if both are written or, with `across`, if they are of different ends.
std::optional<uint64_t> FindClash(std::vector<Stretch>& stretches, bool across) {
  if (!std::ranges::is_sorted(stretches, {}, &Stretch::begin)) {
    std::ranges::sort(stretches, {}, &Stretch::begin);
  }
  std::array<uint64_t, 2> reach{};
  for (const Stretch& stretch : stretches) {
    if (stretch.begin < reach[across ? 1 - stretch.of : stretch.of]) return stretch.begin;
    reach[stretch.of] = std::max(reach[stretch.of], stretch.end);
  }
  return std::nullopt;
}

// The tensors of a cache share one block list, so most clusters of hulls repeat an earlier one.
class ClusterChecker {
 public:
  explicit ClusterChecker(bool across) : across_(across) {}

  absl::StatusOr<std::optional<uint64_t>> Check(absl::Span<const Hull> cluster) {
    const bool rows_apart = across_ || std::ranges::all_of(cluster, [](const Hull& hull) {
                              return hull.pattern == nullptr || hull.pattern->IsPlainlyDisjoint();
                            });
    if (rows_apart && cluster.size() == 1 && (across_ || cluster[0].runs.size() == 1)) {
      return std::nullopt;
    }
    shape_.clear();
    for (const Hull& hull : cluster) {
      shape_.emplace_back(hull.runs.data(), hull.region_address - cluster[0].region_address);
    }
    if (!checked_.insert(shape_).second) return std::nullopt;
    if (rows_apart && TakeTurnsInBlocks(cluster)) return std::nullopt;

    // Rows are looked at one by one only where their blocks meet.
    if (rows_apart) {
      RETURN_IF_ERROR(Collect(cluster, /*each_row=*/false));
      if (!FindClash(pieces_, across_)) return std::nullopt;
    }
    RETURN_IF_ERROR(Collect(cluster, /*each_row=*/true));
    return FindClash(pieces_, across_);
  }

 private:
  // Where one allocation holds all layers block by block, the tensors of a group lie interleaved.
  // They cannot meet if each has a place of its own between any two of the group's runs.
  bool TakeTurnsInBlocks(absl::Span<const Hull> cluster) {
    const Hull& first = cluster.front();
    const auto is_same_group = [&](const Hull& hull) {
      return hull.runs.data() == first.runs.data();
    };
    if (cluster.size() == 1 || !std::ranges::all_of(cluster, is_same_group)) return false;
    uint64_t width = 0;
    ForEachReach(first.runs, first.pattern,
                 [&](uint64_t /*offset*/, uint64_t reach) { width = std::max(width, reach); });
    for (size_t i = 1; i < cluster.size(); ++i) {
      if (cluster[i].begin - cluster[i - 1].begin < width) return false;
    }
    width += cluster.back().begin - first.begin;
    pieces_.clear();
    for (const Extents::Run& run : first.runs) {
      pieces_.push_back({run.offset, run.offset + width, kWritten});
    }
    return !FindClash(pieces_, /*across=*/false);
  }

  absl::Status Collect(absl::Span<const Hull> cluster, bool each_row) {
    pieces_.clear();
    for (const Hull& hull : cluster) {
      const Extents::Pattern* const rows = each_row ? hull.pattern : nullptr;
      const uint64_t each = rows != nullptr ? rows->pieces() : 1;
      if (hull.runs.size() > (kMaxInterleavedPieces - pieces_.size()) / each) {
        return absl::InvalidArgumentError(
            absl::StrCat("a transfer may have ", kMaxInterleavedPieces,
                         " pieces in tensors that share their memory; split it"));
      }
      ForEachReach(hull.runs, hull.pattern, [&](uint64_t offset, uint64_t reach) {
        for (uint64_t row = 0; row < each; ++row) {
          const uint64_t begin =
              hull.region_address + offset + (rows != nullptr ? rows->OffsetOf(row) : 0);
          pieces_.push_back({begin, begin + (rows != nullptr ? rows->length : reach), hull.of});
        }
      });
    }
    return absl::OkStatus();
  }

  // The runs of each hull, and how far its region lies from the first one's.
  using Shape = std::vector<std::pair<const void*, uint64_t>>;

  const bool across_;
  Shape shape_;
  std::set<Shape> checked_;
  std::vector<Stretch> pieces_;
};

absl::StatusOr<std::optional<uint64_t>> FindInHulls(std::vector<Hull> hulls, bool across) {
  std::ranges::sort(hulls, {}, &Hull::begin);
  ClusterChecker checker(across);
  for (size_t first = 0, last = 0; first < hulls.size(); first = last) {
    for (uint64_t reach = hulls[first].end; last < hulls.size() && hulls[last].begin < reach;) {
      reach = std::max(reach, hulls[last++].end);
    }
    ASSIGN_OR_RETURN(const std::optional<uint64_t> clash,
                     checker.Check(absl::MakeConstSpan(hulls).subspan(first, last - first)));
    if (clash) return clash;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<uint64_t>> FindRepeatedByte(const Extents& destination) {
  if (destination.pieces() <= 1) return std::nullopt;
  std::vector<Hull> hulls;
  AddHulls(destination, kWritten, hulls);
  return FindInHulls(std::move(hulls), /*across=*/false);
}

absl::StatusOr<std::optional<uint64_t>> FindSharedByte(const Extents& source,
                                                       const Extents& destination) {
  std::vector<Hull> hulls;
  AddHulls(source, kRead, hulls);
  AddHulls(destination, kWritten, hulls);
  if (source.pieces() == 1 && destination.pieces() == 1 && hulls[0].begin == hulls[1].begin) {
    return std::nullopt;
  }
  return FindInHulls(std::move(hulls), /*across=*/true);
}

}  // namespace npulink::daemon
