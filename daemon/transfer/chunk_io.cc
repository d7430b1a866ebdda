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
  uint32_t max_chunk_bytes() const override { return ipc::kStagingSlotBytes; }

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

// Only a destination reduces.
class ReducingIo : public DirectIo {
 public:
  // A chunk of this size stays in the cache between its two steps.
  uint32_t max_chunk_bytes() const override { return 64 << 10; }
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
};

// A socket is slow to fill tiny pieces. It fills scratch memory, and a worker spreads that.
class ScatteringIo final : public ReducingIo {
 public:
  static constexpr uint64_t kLargestPiece = 1 << 10;
  static constexpr uint64_t kLeastBytes = 1 << 20;

  uint32_t max_chunk_bytes() const override { return 256 << 10; }
};

const DirectIo kDirect{};
const StagedIo kStaged{};
const BouncedIo kBounced{};
const ReducingIo kReducing{};
const ScatteringIo kScattering{};

}  // namespace

const ChunkIo& ChunkIo::For(const TransferEnd& end, Role role, const driver::Lane& lane) {
  if (end.extents().staged()) return kStaged;
  // A lane may fill the spans of a window in any order.
  if (end.reduction() || end.in_order()) return kReducing;
  const bool reachable = lane.reaches_device_memory() && end.checksums() == nullptr;
  if (end.extents().opaque() && !reachable) return kBounced;
  const Extents& extents = end.extents();
  if (role == Role::kDestination && !lane.reaches_device_memory() &&
      extents.size() >= ScatteringIo::kLeastBytes &&
      extents.size() / extents.pieces() <= ScatteringIo::kLargestPiece)
    return kScattering;
  return kDirect;
}

}  // namespace npulink::daemon
