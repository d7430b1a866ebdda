#include "driver/shm/shm_transport.h"

#include <atomic>
#include <map>
#include <utility>

namespace npulink::driver {
namespace {

// Large enough to amortise the trip to a worker, small enough for turns to come round quickly.
constexpr uint32_t kChunkBytes = 2 << 20;
// Below this, waking a worker takes longer than the copy.
constexpr uint32_t kInlineCopyBytes = 64 << 10;

class ShmLane final : public Lane {
 public:
  ShmLane(EventLoop& loop, Listener& listener, Device& device, WorkerPool& workers)
      : loop_(loop), listener_(listener), device_(device), workers_(workers) {}

  ~ShmLane() override {
    *alive_ = false;
    for (const auto& [key, copy] : copies_) Cancel(*copy);
  }

  std::string Describe() const override { return ""; }
  void Connect(absl::string_view /*remote_description*/) override {
    Later([this] { listener_.OnUp(); });
  }

  uint32_t max_chunk_bytes() const override { return kChunkBytes; }

  void Send(absl::string_view message) override {
    Later([this, text = std::string(message)] { listener_.OnMessage(text); });
  }

  void Read(const Chunk& chunk, Window destination) override {
    auto copy = std::make_shared<Copy>();
    copy->chunk = chunk;
    copy->destination = std::move(destination);
    copies_.emplace(Key(chunk.transfer, chunk.offset), std::move(copy));
    Later([this, chunk] { listener_.OnRead(chunk); });
  }

  void Serve(const Chunk& chunk, Window source) override {
    const auto found = copies_.find(Key(chunk.transfer, chunk.offset));
    if (found == copies_.end()) return;
    std::shared_ptr<Copy> copy = found->second;
    copy->source = std::move(source);
    if (chunk.length <= kInlineCopyBytes) {
      copy->Run(device_);
      Later([this, copy = std::move(copy)] { Finish(*copy); });
      return;
    }
    const uint64_t owner = copy->destination.owner;
    const Clock::time_point deadline = copy->destination.deadline;
    workers_.Submit(owner, [this, &loop = loop_, &device = device_, copy, deadline]() mutable {
      if (Clock::now() >= deadline) return;
      copy->Run(device);
      // Destroying the lane cancels the copy, so `this` is used only while it lives.
      loop.Post([this, copy = std::move(copy)] {
        if (!copy->cancelled) Finish(*copy);
      });
    });
  }

  void CancelReads(uint64_t transfer) override {
    auto next = copies_.lower_bound(Key(transfer, 0));
    while (next != copies_.end() && next->first.first == transfer) {
      Cancel(*next->second);
      next = copies_.erase(next);
    }
  }

  // One copy holds both ends' windows.
  void CancelServes(uint64_t transfer) override {
    auto next = copies_.lower_bound(Key(transfer, 0));
    while (next != copies_.end() && next->first.first == transfer) {
      const bool served = next->second->source.hold != nullptr;
      if (served) Cancel(*next->second);
      next = served ? copies_.erase(next) : std::next(next);
    }
  }

 private:
  using Key = std::pair<uint64_t, uint64_t>;

  struct Copy {
    void Run(Device& common) {
      if (claimed.exchange(true)) return;
      Device* const view = destination.device != nullptr ? destination.device : source.device;
      result = (view != nullptr ? *view : common).Copy(destination.spans, source.spans);
    }

    Chunk chunk;
    Window source;
    Window destination;
    absl::Status result;
    // Set by whichever comes first: the thread that copies, or a cancel.
    std::atomic<bool> claimed = false;
    bool cancelled = false;
  };

  // A running copy keeps its windows until it ends. One that waits for a worker does not.
  static void Cancel(Copy& copy) {
    copy.cancelled = true;
    if (copy.claimed.exchange(true)) return;
    copy.source = {};
    copy.destination = {};
  }

  template <typename Function>
  void Later(Function function) {
    loop_.Post([alive = alive_, function = std::move(function)] {
      if (*alive) function();
    });
  }

  void Finish(Copy& copy) {
    if (copy.cancelled) return;
    copies_.erase(Key(copy.chunk.transfer, copy.chunk.offset));
    copy.source = {};
    listener_.OnArrived(copy.chunk, std::move(copy.destination), copy.result);
  }

  EventLoop& loop_;
  Listener& listener_;
  Device& device_;
  WorkerPool& workers_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  std::map<Key, std::shared_ptr<Copy>> copies_;
};

class ShmTransport final : public Transport {
 public:
  ShmTransport(Device& device, WorkerPool& workers) : device_(device), workers_(workers) {}

  uint32_t max_chunk_bytes() const override { return kChunkBytes; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                const LaneOptions& /*options*/) override {
    return std::make_unique<ShmLane>(loop, listener, device_, workers_);
  }

 private:
  Device& device_;
  WorkerPool& workers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> OpenShmTransport(const TransportContext& context) {
  return std::make_unique<ShmTransport>(context.device, context.workers);
}

}  // namespace npulink::driver
