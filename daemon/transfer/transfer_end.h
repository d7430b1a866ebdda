// One end of a transfer.

#ifndef NPULINK_DAEMON_TRANSFER_TRANSFER_END_H_
#define NPULINK_DAEMON_TRANSFER_TRANSFER_END_H_

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "daemon/memory/extents.h"
#include "daemon/memory/reduction.h"
#include "daemon/transfer/channel_access.h"
#include "daemon/transfer/checksums.h"
#include "driver/transport.h"

namespace npulink::daemon {

enum class Role : uint8_t { kSource, kDestination };

// Whatever may touch the transfer's memory holds this, and the result is reported when the last of
// them lets go. So no result can come before its fence. Revoking it cancels the transfer.
class TransferEnd : public Revocable {
 public:
  // This may run on any thread.
  using Done = absl::AnyInvocable<void(absl::Status)>;

  // A copy within a session has no channel. The end that did not ask for the transfer has no
  // `done`.
  TransferEnd(Extents extents, std::shared_ptr<SessionResources> session,
              std::shared_ptr<ChannelAccess> access, Done done = nullptr);
  ~TransferEnd();

  const Extents& extents() const { return extents_; }
  SessionResources& session() const { return *session_; }
  ChannelAccess* access() const { return access_.get(); }
  // The result is 0 if it has no channel.
  uint64_t channel() const { return access_ != nullptr ? access_->channel : 0; }

  // An error says why the transfer must stop.
  absl::Status CheckHeld() const;
  // This is true if the only such reason is that the other end of its channel has gone.
  bool LostOnlyOtherEnd() const;

  // The setters are for the time before it has any window.

  // The work goes to the view of the back end that its stream's context has, or else its session.
  void set_context_device(std::shared_ptr<driver::Device> view) { view_ = std::move(view); }
  driver::Device* context_device() const { return view_.get(); }
  void Submit(uint64_t bytes, driver::Device::Job job) const;

  // A source that is read for a claim holds the offer, which has no result until it lets go.
  void set_offer(std::shared_ptr<const TransferEnd> offer) { offer_ = std::move(offer); }
  bool serves_offer() const { return offer_ != nullptr; }

  // The checksums are null unless they were enabled, and belong to the path's loop.
  void EnableChecksums() { checksums_ = std::make_unique<Checksums>(); }
  Checksums* checksums() const { return checksums_.get(); }

  void set_reduction(Reduction reduction) { reduction_ = reduction; }
  const std::optional<Reduction>& reduction() const { return reduction_; }

  // This is for a destination that has a byte twice. Each chunk then lands before the next is read,
  // and the pieces of a chunk land in their order.
  void LandInOrder() { in_order_ = true; }
  bool in_order() const { return in_order_; }

  // Of a channel's destinations, those with a higher one read first.
  void set_priority(int32_t priority) { priority_ = priority; }
  int32_t priority() const { return priority_; }
  // Threads that come to a chunk after this time leave it alone, so that a daemon or a process that
  // wakes up late writes nothing more.
  void set_deadline(driver::Clock::time_point deadline) { deadline_ = deadline; }
  driver::Clock::time_point deadline() const { return deadline_; }

  // The rest is for whoever runs the transfer, on one thread.

  // The engine files the transfer under this, once it has begun.
  std::optional<std::pair<Role, uint64_t>> key;

  Done ReplaceDone(Done done) { return std::exchange(done_, std::move(done)); }
  void End(absl::Status result) {
    result_ = std::move(result);
    ended_ = true;
  }
  // Any thread may ask these.
  bool ended() const { return ended_; }
  // A worker that finds this true must leave the memory alone.
  bool IsOver() const { return ended_ || driver::Clock::now() >= deadline_; }

 private:
  const Extents extents_;
  const std::shared_ptr<SessionResources> session_;
  const std::shared_ptr<ChannelAccess> access_;
  std::shared_ptr<driver::Device> view_;
  std::shared_ptr<const TransferEnd> offer_;
  std::unique_ptr<Checksums> checksums_;
  std::optional<Reduction> reduction_;
  bool in_order_ = false;
  int32_t priority_ = 0;
  driver::Clock::time_point deadline_ = driver::Clock::time_point::max();
  Done done_;
  absl::Status result_;
  std::atomic<bool> ended_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_TRANSFER_END_H_
