// A lane made of the lanes of several rails, of any transport, that outlasts their failures.
//
// Reads go to the rail that has the least to do, and are asked again on another if theirs fails.
// Messages keep to one rail. They are numbered and kept until acknowledged, so after a change of
// rail each still arrives once and in order. A read never overtakes an earlier message, but reads
// may overtake each other.

#ifndef NPULINK_DRIVER_RAILS_MULTI_RAIL_LANE_H_
#define NPULINK_DRIVER_RAILS_MULTI_RAIL_LANE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "driver/rails/rail.h"
#include "driver/runtime/heartbeat.h"

namespace npulink::driver {

inline constexpr size_t kMaxRails = 16;

class MultiRailLane final : public Lane, private rails::Rail::Owner {
 public:
  // It is down when it has had no rail for this long.
  static constexpr std::chrono::seconds kGrace{8};

  struct Options {
    bool dials = false;
    uint32_t max_chunk_bytes = 0;
    // The same, and in the same order, at both ends.
    std::vector<RailSpec> rails;
    // It is also down when nothing has come on any rail for this long, or for kGrace if that is
    // longer. A network that drops every packet breaks no connection.
    Clock::duration silence_limit{};
  };

  MultiRailLane(Executor& loop, Listener& listener, Options options);

  // All that the lane has to say comes through OnDescription.
  std::string Describe() const override { return ""; }
  void Connect(absl::string_view remote_description) override;

  uint32_t max_chunk_bytes() const override { return max_chunk_bytes_; }
  uint32_t width() const override { return members_.size(); }

  void Send(absl::string_view message) override;
  void Read(const Chunk& chunk, Window destination) override;
  void Serve(const Chunk& chunk, Window source) override;
  void CancelReads(uint64_t transfer) override;
  void CancelServes(uint64_t transfer) override;

 private:
  using Rail = rails::Rail;

  // This is what the multi-rail lane knows of a rail's present lane.
  struct Use {
    uint64_t bytes_asked = 0;
    // The newest message that the other end's reads here follow, and that ours do.
    uint64_t their_barrier = 0;
    uint64_t our_barrier = 0;
    std::deque<std::pair<uint64_t, Chunk>> early_reads;
    bool pinged = false;
    bool silent = false;
    // Checks at which it was silent although another rail was not.
    int strikes = 0;
  };
  struct Member {
    std::unique_ptr<Rail> rail;
    Use use;
  };
  struct Asked {
    Chunk chunk;
    Window window;
    // This is null while no rail is up.
    Member* member = nullptr;
    // A lane that has failed may still write to the window, so the chunk waits for its fence.
    std::optional<uint32_t> failed_via;
  };

  void SendOffer(std::string offer) override;
  void OnRailUp(Rail& rail) override;
  void OnRailDown(Rail& rail, const absl::Status& reason) override;
  void OnRailFenced(Rail& rail, uint32_t epoch) override;
  void OnRailFrame(Rail& rail, const rails::Frame& frame, absl::string_view body) override;
  void OnRailRead(Rail& rail, const Chunk& chunk) override;
  void OnRailArrived(const Chunk& chunk, Window window, const absl::Status& result) override;

  void Transmit(std::string& message);
  void SendFrame(Member& member, rails::Frame::Kind kind);
  void Deliver(absl::string_view message);
  void Assign(Asked& asked);
  // Gives the messages a rail, and the reads that have none.
  void Resume();
  void ArmCheck();
  void Check();
  void Ping(Member& member);
  void PingAll();
  void OnSilence();
  void GoDown(const absl::Status& reason);

  Executor& loop_;
  Listener& listener_;
  const uint32_t max_chunk_bytes_;
  const Clock::duration silence_limit_;
  std::vector<Member> members_;
  // Carries our messages. Null while no rail is up.
  Member* messenger_ = nullptr;

  // The messages are kept with their frames. The last of them is number `sent_`.
  std::deque<std::string> unacknowledged_;
  uint64_t sent_ = 0;
  uint64_t delivered_ = 0;
  uint64_t delivered_when_told_ = 0;
  std::map<std::pair<uint64_t, uint64_t>, Asked> asked_;

  std::vector<std::string> offers_;
  Timer offer_timer_;
  std::optional<Timer> check_;
  Timer grace_;
  // This runs from the first rail that is up until the multi-rail lane is down.
  std::optional<Heartbeat> heartbeat_;
  absl::Status last_failure_;
  bool was_up_ = false;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RAILS_MULTI_RAIL_LANE_H_
