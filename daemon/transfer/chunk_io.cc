#include "daemon/transfer/chunk_io.h"

#include <utility>
#include <vector>

#include "daemon/transfer/staging.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

using driver::Chunk;
using driver::DeviceContext;
using driver::Window;

driver::Spans PlaceOf(const TransferEnd& end, const Chunk& chunk) {
  const Extents& extents = end.extents();
  driver::Spans place;
  place.reserve(chunk.length / (extents.size() / extents.pieces()) + 2);
  extents.Slice(chunk.offset, chunk.length, SIZE_MAX, place);
  return place;
}

// The end's device runs `work` unless the transfer is over by then.
template <typename Work>
ChunkIo::Step OnDevice(const ChunkIo::End& end, const Chunk& chunk, ChunkIo::Done done, Work work) {
  end->Submit(chunk.length, [end, done = std::move(done),
                             work = std::move(work)](DeviceContext& context) mutable {
    if (!end->IsOver()) done(work(*end, context));
  });
  return std::nullopt;
}

class DirectIo : public ChunkIo {
 public:
  bool takes_buffers() const override { return false; }

  Step Load(const End& end, const Chunk& chunk, Done /*done*/) const override {
    return Window{.spans = PlaceOf(*end, chunk),
                  .owner = end->session().id,
                  .hold = end,
                  .device = end->context_device(),
                  .on_device = end->extents().opaque(),
                  .lendable = true,
                  .deadline = end->deadline()};
  }
  Step Reserve(const End& end, const Chunk& chunk, Done done) const override {
    return Load(end, chunk, std::move(done));
  }
  Step Store(const End& /*end*/, const Chunk& /*chunk*/, Window arrived,
             Done /*done*/) const override {
    return arrived;
  }
};

class StagedIo final : public ChunkIo {
 public:
  explicit constexpr StagedIo(uint32_t slots) : slots_(slots) {}

  uint32_t max_chunk_bytes() const override { return slots_ * ipc::kStagingSlotBytes; }

  Step Load(const End& end, const Chunk& chunk, Done done) const override {
    end->session().staging->Load(end, chunk, std::move(done));
    return std::nullopt;
  }
  Step Reserve(const End& end, const Chunk& chunk, Done done) const override {
    end->session().staging->Reserve(end, chunk, std::move(done));
    return std::nullopt;
  }
  Step Store(const End& end, const Chunk& /*chunk*/, Window arrived, Done done) const override {
    end->session().staging->Store(std::move(arrived), std::move(done));
    return std::nullopt;
  }
  void Abandon(const TransferEnd& end) const override {
    end.session().staging->Purge(end.channel());
  }

 private:
  const uint32_t slots_;
};

class BouncedIo final : public ChunkIo {
 public:
  Step Load(const End& end, const Chunk& chunk, Done done) const override {
    return OnDevice(end, chunk, std::move(done),
                    [chunk](TransferEnd& source, DeviceContext& context) -> absl::StatusOr<Window> {
                      ASSIGN_OR_RETURN(Window buffer, Borrow(source, chunk, context));
                      RETURN_IF_ERROR(context.Copy(buffer.spans, PlaceOf(source, chunk)));
                      return buffer;
                    });
  }
  Step Reserve(const End& end, const Chunk& chunk, Done done) const override {
    return OnDevice(end, chunk, std::move(done), [chunk](TransferEnd& to, DeviceContext& context) {
      return Borrow(to, chunk, context);
    });
  }
  Step Store(const End& end, const Chunk& chunk, Window arrived, Done done) const override {
    return OnDevice(end, chunk, std::move(done),
                    [chunk, buffer = std::move(arrived)](
                        TransferEnd& to, DeviceContext& context) -> absl::StatusOr<Window> {
                      RETURN_IF_ERROR(context.Copy(PlaceOf(to, chunk), buffer.spans));
                      return Window();
                    });
  }

 private:
  static absl::StatusOr<Window> Borrow(const TransferEnd& end, const Chunk& chunk,
                                       DeviceContext& context) {
    ASSIGN_OR_RETURN(const driver::HostBuffer buffer, context.BorrowHostBuffer(chunk.length));
    return Window{.spans = {buffer.span},
                  .owner = end.session().id,
                  .hold = buffer.hold,
                  .buffer = buffer.hold};
  }
};

// Only a destination has this way.
class ScratchIo final : public DirectIo {
 public:
  explicit constexpr ScratchIo(uint32_t chunk_bytes) : chunk_bytes_(chunk_bytes) {}

  uint32_t max_chunk_bytes() const override { return chunk_bytes_; }
  bool takes_buffers() const override { return true; }

  Step Reserve(const End& end, const Chunk& chunk, Done /*done*/) const override {
    // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would clear it.
    const auto scratch = std::make_shared_for_overwrite<std::byte[]>(chunk.length);
    return Window{{{scratch.get(), chunk.length}}, end->session().id, scratch};
  }
  Step Store(const End& end, const Chunk& chunk, Window arrived, Done done) const override {
    return OnDevice(end, chunk, std::move(done),
                    [chunk, scratch = std::move(arrived)](
                        TransferEnd& to, DeviceContext& context) -> absl::StatusOr<Window> {
                      RETURN_IF_ERROR(Combine(to, PlaceOf(to, chunk), scratch.spans[0], context));
                      return Window();
                    });
  }

 private:
  static absl::Status Combine(const TransferEnd& end, const driver::Spans& place,
                              const driver::Span& arrived, DeviceContext& context) {
    if (!end.reduction()) return context.Copy(place, {arrived});
    // Only the back end may touch the destination.
    std::vector<std::byte> held(arrived.iov_len);
    const driver::Span copy(held.data(), held.size());
    const base::Lock lock(end.session().update_mutexes[end.extents().opaque() ? 1 : 0]);
    RETURN_IF_ERROR(context.Copy({copy}, place));
    end.reduction()->Apply(absl::MakeSpan(held),
                           {static_cast<const std::byte*>(arrived.iov_base), arrived.iov_len});
    return context.Copy(place, {copy});
  }

  const uint32_t chunk_bytes_;
};

// A socket is slow to fill tiny pieces.
bool IsScattered(const Extents& extents) {
  return extents.size() >= (1 << 20) && extents.size() / extents.pieces() <= (1 << 10);
}

const DirectIo kDirect{};
// A copy within the node is fastest from cache to cache, and a network in large chunks.
const StagedIo kStagedInNode(1);
const StagedIo kStagedBetweenNodes(4);
const BouncedIo kBounced{};
// A chunk of this size stays in the cache between its two steps.
const ScratchIo kReducing(64 << 10);
const ScratchIo kScattering(1 << 20);

}  // namespace

const ChunkIo& ChunkIo::For(const TransferEnd& end, Role role, const driver::Lane& lane) {
  const bool in_node = lane.reaches_device_memory();
  if (end.extents().staged()) return in_node ? kStagedInNode : kStagedBetweenNodes;
  // A lane may fill the spans of a window in any order.
  if (end.reduction() || end.in_order()) return kReducing;
  const bool reachable = in_node && end.checksums() == nullptr;
  if (end.extents().opaque() && !reachable) return kBounced;
  if (role == Role::kDestination && !in_node && IsScattered(end.extents())) return kScattering;
  return kDirect;
}

}  // namespace npulink::daemon
