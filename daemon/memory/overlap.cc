#include "daemon/memory/overlap.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/ipc/selection.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// Room for two full selections on one tensor.
constexpr size_t kMaxInterleavedPieces = 2 * ipc::kMaxSelectionWords;

enum TransferEnd : uint8_t { kWritten, kRead };

struct Stretch {
  uint64_t begin;
  uint64_t end;
  TransferEnd of;
};

// From the first to the last byte that a group takes of one region.
struct Hull : Stretch {
  uint64_t region_address;
  Extents::Runs runs;
};

void AddHulls(const Extents& extents, TransferEnd of, std::vector<Hull>& hulls) {
  extents.ForEachGroup([&](Extents::Regions regions, Extents::Runs runs) {
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
    Extents::ForEachRun(runs, [&](uint64_t offset, uint64_t length) {
      begin = std::min(begin, offset);
      end = std::max(end, offset + length);
    });
    if (end == 0) return;
    for (const auto& region : regions) {
      hulls.push_back(
          {{region->address + begin, region->address + end, of}, region->address, runs});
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
    size_t count = 0;
    for (const Hull& hull : cluster) count += hull.runs.size();
    if (count == 1 || (across_ && cluster.size() == 1)) return std::nullopt;
    if (count > kMaxInterleavedPieces) {
      return absl::InvalidArgumentError(
          absl::StrCat("a transfer may have ", kMaxInterleavedPieces,
                       " pieces in tensors that share their memory; split it"));
    }

    shape_.clear();
    for (const Hull& hull : cluster) {
      shape_.emplace_back(hull.runs.data(), hull.region_address - cluster[0].region_address);
    }
    if (!checked_.insert(shape_).second) return std::nullopt;

    pieces_.clear();
    pieces_.reserve(count);
    for (const Hull& hull : cluster) {
      Extents::ForEachRun(hull.runs, [&](uint64_t offset, uint64_t length) {
        const uint64_t begin = hull.region_address + offset;
        pieces_.push_back({begin, begin + length, hull.of});
      });
    }
    return FindClash(pieces_, across_);
  }

 private:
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
