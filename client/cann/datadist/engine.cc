#include "client/cann/datadist/engine.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/cann/common/current_device.h"
#include "proto/base/status_macros.h"

namespace npulink::datadist {
namespace {

// The transfer time-out is set with the network in mind, and a local copy may be far larger.
constexpr std::chrono::milliseconds kLeastCopyTimeout{10'000};

Selection Only(const Blocks& blocks) { return absl::MakeConstSpan(&blocks, 1); }

absl::Status CheckBlockLists(BlockList source, BlockList destination) {
  if (!source.empty() && source.size() == destination.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the lists have ", source.size(), " source and ", destination.size(),
                   " destination blocks; they must be equally long and not empty"));
}

absl::Status CheckBlocks(const LocalCache& cache, BlockList blocks) {
  const uint64_t last = *std::max_element(blocks.begin(), blocks.end());
  if (last < cache.geometry.blocks) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("row or block ", last, " is outside local cache ",
                                            cache.id, ", which has ", cache.geometry.blocks));
}

absl::Status CheckPartOfRow(const LocalCache& cache, uint64_t offset, uint64_t length) {
  const uint64_t row = cache.geometry.block_bytes;
  if (length > 0 && offset < row && length <= row - offset) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("size ", length, " at offset ", offset,
                                            " is not a part of local cache ", cache.id,
                                            "'s rows of ", row, " bytes"));
}

bool ShareMemory(const LocalCache& one, const LocalCache& other) {
  std::vector<uint64_t> starts = one.tensors;
  std::sort(starts.begin(), starts.end());
  return std::any_of(other.tensors.begin(), other.tensors.end(), [&](uint64_t start) {
    const auto after =
        std::lower_bound(starts.begin(), starts.end(), start + other.geometry.tensor_bytes());
    return after != starts.begin() && *(after - 1) + one.geometry.tensor_bytes() > start;
  });
}

struct BlockPairs {
  std::vector<uint64_t> from;
  std::vector<uint64_t> to;
};

// A copy within a cache leaves out the blocks that stay where they are. Of the rest, none may be
// both read and written, since the result would depend on the order of the pieces.
absl::StatusOr<BlockPairs> WithinOneCache(BlockList from, BlockList to) {
  BlockPairs pairs;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == to[i]) continue;
    pairs.from.push_back(from[i]);
    pairs.to.push_back(to[i]);
  }
  std::vector<uint64_t> read = pairs.from;
  std::sort(read.begin(), read.end());
  for (const uint64_t block : pairs.to) {
    if (std::binary_search(read.begin(), read.end(), block)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "block ", block, " is both a source and a destination; copy in two calls instead"));
    }
  }
  return pairs;
}

// Both ends of a transfer between a row and blocks: the whole blocks, and then a short one.
struct Pieces {
  std::vector<Blocks> of_row;
  std::vector<Blocks> of_blocks;
};

// `blocks.length` is the size of a block.
absl::StatusOr<Pieces> Cut(const Blocks& row, std::optional<uint64_t> row_bytes,
                           const Blocks& blocks) {
  const uint64_t count = blocks.indices.size();
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(count, blocks.length, &bytes) || bytes == 0 ||
      (row_bytes && bytes - blocks.length >= *row_bytes)) {
    return absl::OutOfRangeError(absl::StrCat("the row does not reach into the last of ", count,
                                              " blocks of ", blocks.length, " bytes"));
  }
  bytes = std::min(bytes, row_bytes.value_or(bytes));
  Pieces pieces;
  const auto add = [&](uint64_t first, uint64_t number, uint64_t length) {
    if (number == 0 || length == 0) return;
    Blocks& of_row = pieces.of_row.emplace_back(row);
    of_row.offset = first * blocks.length;
    of_row.length = number * length;
    Blocks& of_blocks = pieces.of_blocks.emplace_back(blocks);
    of_blocks.indices = blocks.indices.subspan(first, number);
    of_blocks.stride = blocks.length;
    of_blocks.length = length;
    of_blocks.whole_blocks &= length == blocks.length;
  };
  add(0, bytes / blocks.length, blocks.length);
  add(count - 1, 1, bytes % blocks.length);
  return pieces;
}

// The same bytes, in tensors that start at these addresses.
absl::StatusOr<std::vector<Range>> RangesOf(absl::Span<const Blocks> parts,
                                            absl::Span<const uint64_t> tensors) {
  std::vector<Range> ranges;
  for (const Blocks& part : parts) {
    const uint64_t stride = part.stride != 0 ? part.stride : part.length;
    for (const uint64_t tensor : tensors) {
      for (const uint64_t block : part.indices) {
        if (block > ~tensor / stride) {
          return absl::OutOfRangeError(absl::StrCat("block ", block, " lies beyond all memory"));
        }
        ranges.push_back({tensor + block * stride, part.length});
      }
    }
  }
  return ranges;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Open(const Settings& settings) {
  ASSIGN_OR_RETURN(const Session session, Session::Default());
  ASSIGN_OR_RETURN(auto links, Links::Open(session, settings.endpoint, settings.link_style));
  // Never released: programs go on using the device after they have finalized the instance.
  RETURN_IF_ERROR(cann::SelectDevice(settings.endpoint.device));
  return absl::WrapUnique(new Engine(session, settings, std::move(links)));
}

Engine::Engine(const Session& session, Settings settings, std::unique_ptr<Links> links)
    : settings_(std::move(settings)), links_(std::move(links)), caches_(session, *links_) {}

absl::Status Engine::PullRow(const Transfer& transfer, uint64_t remote_row, uint64_t local_row,
                             std::optional<uint64_t> bytes) {
  ASSIGN_OR_RETURN(Ends ends, Plan(Direction::kPull, transfer, {&local_row, 1}, {&remote_row, 1}));
  ASSIGN_OR_RETURN(const LocalCachePtr cache, caches_.Find(transfer.local_cache));
  ends.local.length = ends.remote.length = bytes.value_or(ends.local.length);
  RETURN_IF_ERROR(CheckBlocks(*cache, ends.local.indices));
  RETURN_IF_ERROR(CheckPartOfRow(*cache, 0, ends.local.length));
  return Run(Direction::kPull, transfer, ends);
}

absl::Status Engine::PullBlocks(const Transfer& transfer, BlockList remote, BlockList local) {
  RETURN_IF_ERROR(CheckBlockLists(remote, local));
  ASSIGN_OR_RETURN(Ends ends, Plan(Direction::kPull, transfer, local, remote));
  ends.remote.stride = ends.local.length;
  return Run(Direction::kPull, transfer, ends);
}

absl::Status Engine::PullPieces(const Transfer& transfer, uint64_t remote_row,
                                std::optional<uint64_t> row_bytes, BlockList local) {
  ASSIGN_OR_RETURN(const Ends ends, Plan(Direction::kPull, transfer, local, {&remote_row, 1}));
  ASSIGN_OR_RETURN(const Pieces pieces, Cut(ends.remote, row_bytes, ends.local));
  return Run(Direction::kPull, transfer, pieces.of_blocks, pieces.of_row);
}

absl::Status Engine::PushRow(const Transfer& transfer, uint64_t local_row, uint64_t remote_row) {
  ASSIGN_OR_RETURN(const Ends ends,
                   Plan(Direction::kPush, transfer, {&local_row, 1}, {&remote_row, 1}));
  return Run(Direction::kPush, transfer, ends);
}

absl::Status Engine::PushBlocks(const Transfer& transfer, BlockList local, BlockList remote) {
  RETURN_IF_ERROR(CheckBlockLists(local, remote));
  ASSIGN_OR_RETURN(Ends ends, Plan(Direction::kPush, transfer, local, remote));
  ends.remote.whole_blocks = true;
  return Run(Direction::kPush, transfer, ends);
}

absl::Status Engine::PushPieces(const Transfer& transfer, uint64_t local_row, BlockList remote,
                                uint64_t block_bytes) {
  ASSIGN_OR_RETURN(Ends ends, Plan(Direction::kPush, transfer, {&local_row, 1}, remote));
  ends.remote.length = block_bytes;
  ends.remote.whole_blocks = true;
  ASSIGN_OR_RETURN(const Pieces pieces, Cut(ends.local, ends.local.length, ends.remote));
  return Run(Direction::kPush, transfer, pieces.of_row, pieces.of_blocks);
}

absl::Status Engine::CopyRow(const Row& source, const Row& destination, uint64_t offset,
                             std::optional<uint64_t> bytes) {
  ASSIGN_OR_RETURN(const LocalCachePtr from, caches_.Find(source.cache));
  ASSIGN_OR_RETURN(const LocalCachePtr to, caches_.Find(destination.cache));
  const uint64_t row = from->geometry.block_bytes;
  const uint64_t length = bytes.value_or(row - std::min(offset, row));
  RETURN_IF_ERROR(CheckPartOfRow(*from, offset, length));
  RETURN_IF_ERROR(CheckPartOfRow(*to, offset, length));
  return Copy(*from, *to, {&source.index, 1}, {&destination.index, 1}, offset, length);
}

absl::Status Engine::CopyBlocks(int64_t source_cache, int64_t destination_cache, BlockList source,
                                absl::Span<const std::vector<uint64_t>> destinations) {
  if (destinations.empty()) return absl::InvalidArgumentError("there is no destination list");
  BlockPairs pairs;
  for (const std::vector<uint64_t>& destination : destinations) {
    RETURN_IF_ERROR(CheckBlockLists(source, destination));
    pairs.from.insert(pairs.from.end(), source.begin(), source.end());
    pairs.to.insert(pairs.to.end(), destination.begin(), destination.end());
  }
  ASSIGN_OR_RETURN(const LocalCachePtr from, caches_.Find(source_cache));
  ASSIGN_OR_RETURN(const LocalCachePtr to, caches_.Find(destination_cache));
  const uint64_t length = from->geometry.block_bytes;
  if (length != to->geometry.block_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the caches' blocks differ: ", length, " and ",
                                                   to->geometry.block_bytes, " bytes"));
  }
  return Copy(*from, *to, pairs.from, pairs.to, 0, length);
}

absl::StatusOr<Engine::Ends> Engine::Plan(Direction direction, const Transfer& transfer,
                                          BlockList local, BlockList remote) const {
  const bool pull = direction == Direction::kPull;
  if (pull && transfer.route.cluster_id == settings_.endpoint.cluster_id) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the source, cluster ", transfer.route.cluster_id, ", is this cluster itself"));
  }
  ASSIGN_OR_RETURN(const LocalCachePtr cache, caches_.Find(transfer.local_cache));
  ASSIGN_OR_RETURN(const TensorSpan tensors,
                   pull ? PulledTensors(transfer.layers, cache->tensor_count())
                        : PushedTensors(transfer.layers, cache->tensor_count()));
  return Ends{.local = {.cache = static_cast<uint64_t>(transfer.local_cache),
                        .first_tensor = tensors.first_local,
                        .tensor_count = tensors.count,
                        .indices = local,
                        .length = cache->geometry.block_bytes},
              .remote = {.cache = static_cast<uint64_t>(transfer.remote_cache),
                         .first_tensor = tensors.first_remote,
                         .tensor_count = tensors.count,
                         .indices = remote,
                         .length = cache->geometry.block_bytes,
                         .all_tensors = tensors.all_remote}};
}

absl::Status Engine::Run(Direction direction, const Transfer& transfer, const Ends& ends) {
  return Run(direction, transfer, {&ends.local, 1}, {&ends.remote, 1});
}

absl::Status Engine::Run(Direction direction, const Transfer& transfer,
                         absl::Span<const Blocks> local, absl::Span<const Blocks> remote) {
  Selection there = remote;
  std::vector<Range> ranges;
  if (!transfer.remote_addresses.empty()) {
    ASSIGN_OR_RETURN(ranges, RangesOf(remote, transfer.remote_addresses));
    there = absl::MakeConstSpan(ranges);
  }
  const std::chrono::milliseconds timeout = settings_.transfer_timeout;
  return direction == Direction::kPull ? links_->Pull(transfer.route, there, local, timeout)
                                       : links_->Push(transfer.route, local, there, timeout);
}

absl::Status Engine::Copy(const LocalCache& source, const LocalCache& destination, BlockList from,
                          BlockList to, uint64_t offset, uint64_t length) {
  if (source.tensor_count() != destination.tensor_count()) {
    return absl::InvalidArgumentError(absl::StrCat("the caches differ: ", source.tensor_count(),
                                                   " and ", destination.tensor_count(),
                                                   " tensors"));
  }
  RETURN_IF_ERROR(CheckBlocks(source, from));
  RETURN_IF_ERROR(CheckBlocks(destination, to));

  BlockPairs moved;
  if (source.tensors == destination.tensors &&
      source.geometry.block_bytes == destination.geometry.block_bytes) {
    ASSIGN_OR_RETURN(moved, WithinOneCache(from, to));
    if (moved.from.empty()) return absl::OkStatus();
    from = moved.from;
    to = moved.to;
  } else if (ShareMemory(source, destination)) {
    return absl::InvalidArgumentError(absl::StrCat("caches ", source.id, " and ", destination.id,
                                                   " overlap in memory with different layouts"));
  }

  const auto select = [&](const LocalCache& cache, BlockList blocks) {
    return Blocks{.cache = static_cast<uint64_t>(cache.id),
                  .tensor_count = cache.tensor_count(),
                  .indices = blocks,
                  .offset = offset,
                  .length = length};
  };
  return links_->Copy(Only(select(source, from)), Only(select(destination, to)),
                      std::max(settings_.transfer_timeout, kLeastCopyTimeout));
}

}  // namespace npulink::datadist
