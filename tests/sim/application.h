#ifndef NPULINK_TESTS_SIM_APPLICATION_H_
#define NPULINK_TESTS_SIM_APPLICATION_H_

// One process: it links, pulls, pushes, offers and claims, and knows what each byte must be.

#include <array>
#include <memory>
#include <optional>

#include "npulink/v1/call.pb.h"
#include "tests/sim/session.h"

namespace npulink::sim {

// How often something succeeded, so that a run in which nothing works cannot pass.
struct Successes {
  uint64_t pulls = 0;
  uint64_t pushes = 0;
  uint64_t hand_overs = 0;
  uint64_t resumed_links = 0;
  uint64_t refused_duplicates = 0;
  uint64_t restarts_between_layers = 0;
  // Those after which the destination was free to use its memory again.
  uint64_t failed_pushes = 0;
};

struct HandOver {
  uint64_t tag = 0;
  uint64_t source = 0;
  uint32_t parts = 0;
  // For each rank that has claimed, this says whether its bytes have come.
  std::vector<std::function<bool()>> landed;
};

class Application {
 public:
  Application(Timeline& time, Successes& successes, Session::Identity identity,
              std::shared_ptr<ipc::SessionRing> ring);

  const Session::Identity& identity() const { return identity_; }
  bool dead() const { return dead_; }
  // Null while it has no daemon.
  Session* session() const { return session_.get(); }
  bool IsHeldByDaemon() const { return !daemons_hold_.expired(); }

  void Attach(Daemon& daemon);
  void Kill();
  // Its calls fail only in the second step, once the daemon is gone.
  void Detach();
  void FailCalls();

  // These need an attachment, and do nothing if no memory is free for them. The link to `source` or
  // `destination` was made with that very process.
  void Pull(const Application& source, std::chrono::milliseconds timeout, Done done = nullptr,
            std::optional<uint64_t> link = std::nullopt);
  void Push(Application& destination, std::chrono::milliseconds timeout);
  void Offer(const std::shared_ptr<HandOver>& hand_over, std::chrono::milliseconds lease);
  void Claim(const std::shared_ptr<HandOver>& hand_over, uint32_t rank,
             std::chrono::milliseconds timeout);
  void CancelLatest();
  // Unregisters a cache, reuses its memory, and registers it again.
  void Recycle(bool destinations);

  // That no byte has changed which no running transfer may touch.
  void CheckFences() const;

 private:
  // The caches. Each has slots of a few blocks, and a transfer moves one slot.
  enum Cache : uint8_t { kOwn, kOffered, kSlots, kInbox, kCaches };
  static constexpr uint64_t kSlotsPerCache = 4;

  struct Slot {
    bool busy = false;
    // Its cache was unregistered under the transfer.
    bool taken_back = false;
  };

  static test::Words Select(Cache cache, uint64_t slot, uint32_t flags = 0);
  uint64_t* Block(Cache cache, uint64_t slot, uint64_t block) const;
  void Fill(Cache cache, uint64_t slot, uint64_t tag) const;
  bool Holds(Cache cache, uint64_t slot, uint64_t tag) const;
  void Register(Cache cache);

  // `start` gets a free slot and starts a task, after whose success the slot must hold `tag`. The
  // result says, at any later time, whether those bytes have come.
  std::function<bool()> Fetch(uint64_t tag, absl::FunctionRef<uint32_t(uint64_t slot, Done)> start,
                              Done done);

  Timeline& time_;
  Successes& successes_;
  const Session::Identity identity_;
  const std::shared_ptr<ipc::SessionRing> ring_;
  std::array<std::shared_ptr<test::HeapMemory>, kCaches> memory_;
  std::array<uint64_t, kCaches> regions_{};
  std::array<Slot, kSlotsPerCache> slots_;
  // A slot stays busy for good after an unfenced push, or one whose process has died.
  std::array<bool, kSlotsPerCache> inbox_busy_{};
  uint64_t last_id_ = 0;
  uint32_t latest_ticket_ = 0;
  bool offering_ = false;
  bool recycling_ = false;
  bool dead_ = false;
  std::vector<Done> interrupted_;
  std::weak_ptr<const void> daemons_hold_;
  std::unique_ptr<Session> session_;
};

}  // namespace npulink::sim

#endif  // NPULINK_TESTS_SIM_APPLICATION_H_
