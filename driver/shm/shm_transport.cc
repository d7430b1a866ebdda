#include "driver/shm/shm_transport.h"

#include <atomic>
#include <map>
#include <utility>

namespace npulink::driver {
namespace {

// Large enough to amortise the trip to a worker, small enough for turns to come round quickly.
constexpr uint32_t kChunkBytes = 2 << 20;

class ShmLane final : public Lane {
 public:
  ShmLane(EventLoop& loop, Listener& listener, Device& device)
      : loop_(loop), listener_(listener), device_(device) {}

  ~ShmLane() override {
    *alive_ = false;
    for (const auto& [key, copy] : copies_) Cancel(*copy);
  }

  std::string Describe() const override { return ""; }
  void Connect(absl::string_view /*remote_description*/) override {
    Later([this] { listener_.OnUp(); });
  }

  uint32_t max_chunk_bytes() const override { return kChunkBytes; }

  bool reaches_device_memory() const override { return true; }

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

    const Window& to = copy->destination;
    const Window& from = copy->source;
    Device::Work work{to.owner, chunk.length, to.on_device || from.on_device};
    // Either end's device may stall, and must not hold up the other end's further transfers.
    if (work.on_device) work.owner |= from.owner << 32;
    Device* const view = to.device != nullptr ? to.device : from.device;
    (view != nullptr ? *view : device_)
        .Submit(work, [this, &loop = loop_, copy,
                       deadline = to.deadline](DeviceContext& context) mutable {
          if (Clock::now() >= deadline || copy->claimed.exchange(true)) return;
          copy->result = context.Copy(copy->destination.spans, copy->source.spans);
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
    copies_.erase(Key(copy.chunk.transfer, copy.chunk.offset));
    copy.source = {};
    listener_.OnArrived(copy.chunk, std::move(copy.destination), copy.result);
  }

  EventLoop& loop_;
  Listener& listener_;
  Device& device_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  std::map<Key, std::shared_ptr<Copy>> copies_;
};

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(Device& device) : device_(device) {}

  uint32_t max_chunk_bytes() const override { return kChunkBytes; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                const LaneOptions& /*options*/) override {
    return std::make_unique<ShmLane>(loop, listener, device_);
  }

 private:
  Device& device_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> OpenShmTransport(const TransportContext& context) {
  return std::make_unique<ShmTransport>(context.device);
}

}  // namespace npulink::driver
