// Lanes of any transport, and memory that shows what was done to it.

#ifndef NPULINK_TESTS_UNIT_DRIVER_LANE_FIXTURE_H_
#define NPULINK_TESTS_UNIT_DRIVER_LANE_FIXTURE_H_

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "driver/registry/registry.h"
#include "tests/support/directory.h"

namespace npulink::test {

using Random = std::mt19937_64;

// From `least` to `most`, both included.
inline size_t Between(Random& random, size_t least, size_t most) {
  return least + random() % (most - least + 1);
}

// The two ends of rail 0 in the Soft-RoCE guest.
inline constexpr const char* kRoceReaderIp = "192.0.2.1";
inline constexpr const char* kRoceServerIp = "192.0.2.2";
inline constexpr const char* kLoopback = "127.0.0.1";

// In place of a transport's name: tcp on a network that is trusted. Plain "tcp" is encrypted.
inline constexpr const char* kClearTcp = "clear tcp";

// What a new roce transport says to an address.
absl::Status PrepareRoce(const std::string& ip);
// Empty if roce lanes can be made between those two.
const std::string& WhyNoRoce();

std::string RandomBytes(Random& random, size_t size);

// One window's memory: shuffled pieces between canaries. When the window is dropped, the pieces
// turn into canaries too, so a late read gets wrong bytes and a late write leaves a mark.
class Scatter {
 public:
  Scatter(Random& random, size_t size, size_t longest_piece);
  Scatter(const Scatter&) = delete;
  Scatter& operator=(const Scatter&) = delete;

  void Fill(const std::string& bytes);
  // Lists all of it in the directory, as a client's memory is, for as long as the result is held.
  std::shared_ptr<driver::DeviceMemory> ListIn(driver::MemoryDirectory& directory);
  // At most once.
  driver::Window Lend(uint64_t owner, bool lendable = false);

  bool dropped() const { return dropped_; }
  // These two only once it is dropped.
  const std::string& last_contents() const { return last_contents_; }
  bool CanariesAreIntact() const;

 private:
  void Drop();

  std::string memory_;
  driver::Spans spans_;
  std::string last_contents_;
  std::atomic<bool> dropped_ = false;
};

// A chunk of random bytes, and its memory at both ends. It must outlive the lanes.
struct Parcel {
  Parcel(Random& random, const driver::Chunk& which, size_t longest_piece);

  bool Delivered() const { return destination.dropped() && destination.last_contents() == bytes; }

  const driver::Chunk chunk;
  const std::string bytes;
  Scatter source;
  Scatter destination;
};

// What a lane has told its listener.
struct Heard {
  int ups = 0;
  std::vector<absl::Status> downs;
  // Each message, and Label() of each read, in order.
  std::vector<std::string> requests;
  std::vector<driver::Chunk> arrivals;
};

std::string Label(const driver::Chunk& chunk);

class Recorder : public driver::Lane::Listener {
 public:
  Heard heard() const;
  // Waits until there are that many, and returns all. Throws if they do not come.
  std::vector<std::string> AwaitRequests(size_t count) const;
  std::vector<driver::Chunk> AwaitArrivals(size_t count) const;

 protected:
  // Set while the test is inside a method of the lane, where no call may come.
  bool inside_lane_ = false;

 private:
  void OnUp() override;
  void OnDown(const absl::Status& reason) override;
  void OnMessage(absl::string_view message) override;
  void OnRead(const driver::Chunk& chunk) override;
  void OnArrived(const driver::Chunk& chunk, driver::Window destination,
                 const absl::Status& result) override;
  std::unique_lock<std::mutex> BeginCall();

  mutable std::mutex mutex_;
  Heard heard_;  // Guarded by mutex_.
};

// Keeps a thread from its work for as long as it lives.
class Stall {
 public:
  // `submit` hands a job to the thread. Returns once that job runs.
  explicit Stall(const std::function<void(driver::Callback)>& submit);

 private:
  std::promise<void> released_when_broken_;
};

// A daemon's share of a lane: its threads, its transport and its end, not yet connected.
class LaneEnd : public Recorder {
 public:
  LaneEnd(const std::string& transport, bool dials, const std::string& local_ip = kLoopback);
  ~LaneEnd() override;

  // Runs on the lane's loop, and returns when it has.
  void With(const std::function<void(driver::Lane&)>& action);
  std::string Describe();
  void Connect(const std::string& description);
  void DestroyLane();
  // Keeps the memory in this end's directory until Unlist.
  std::weak_ptr<driver::DeviceMemory> List(Scatter& scatter);
  void Unlist() { listed_.clear(); }

  uint32_t max_chunk_bytes() const { return max_chunk_bytes_; }
  Stall StallLoop();
  Stall StallWorker();

 private:
  std::unique_ptr<driver::Device> device_;
  std::unique_ptr<driver::EventLoop> loop_;
  EagerDirectory memory_;
  std::vector<std::shared_ptr<driver::DeviceMemory>> listed_;
  std::unique_ptr<driver::Transport> transport_;
  std::unique_ptr<driver::Lane> lane_;
  uint32_t max_chunk_bytes_ = 0;
};

// A lane that is up. On shm, both ends are the same object.
class LanePair {
 public:
  LanePair(const std::string& transport, bool reader_dials);

  LaneEnd& reader() { return reader_; }
  LaneEnd& server() { return server_ != nullptr ? *server_ : reader_; }
  bool is_own_other_end() const { return server_ == nullptr; }

  // Keeps bytes from moving by stalling `end`, or the copies of a lane that has only one.
  Stall Obstruct(LaneEnd& end) { return is_own_other_end() ? end.StallWorker() : end.StallLoop(); }

 private:
  LaneEnd reader_;
  std::unique_ptr<LaneEnd> server_;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_UNIT_DRIVER_LANE_FIXTURE_H_
