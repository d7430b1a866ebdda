// How bytes get from one daemon to another, or to itself.
//
// The destination drives: it reads a transfer's bytes chunk by chunk, and asks for a chunk only
// when it has a place for it. That request is the receiver's credit, so a lane never has to wait
// for memory, and one slow channel does not hold up the others on it.

#ifndef NPULINK_DRIVER_TRANSPORT_H_
#define NPULINK_DRIVER_TRANSPORT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "driver/memory_directory.h"
#include "driver/runtime/event_loop.h"
#include "driver/runtime/executor.h"
#include "driver/spans.h"

namespace npulink::driver {

inline constexpr size_t kMaxMessageBytes = size_t{17} << 20;

// A stretch of a transfer's bytes: at least one, and at most the lane's max_chunk_bytes().
struct Chunk {
  uint64_t transfer = 0;
  uint64_t offset = 0;
  uint32_t length = 0;
  // This is for the lane's own use, between OnRead and Serve.
  uint32_t via = 0;
};

// The memory of one chunk at one end. It may be touched until `hold` is dropped and never after,
// which is what fences a transfer. `hold` is not null, and the spans add up to the chunk's length.
struct Window {
  Spans spans;
  // Chunks with different owners take fair turns.
  uint64_t owner = 0;
  std::shared_ptr<void> hold;
  // The view of the back end in which to copy, if the transfer has one. `hold` keeps it.
  Device* device = nullptr;
  // This says that some of the spans are not addressable.
  bool on_device = false;
  // Of a source: whether a lane may go on reading it after it was cancelled, provided that such a
  // chunk never arrives. Not so for a buffer that other transfers use next.
  bool lendable = false;
  // Of such a buffer: no other transfer gets it while this is kept. It delays no fence.
  std::shared_ptr<void> buffer = nullptr;

  // A lane begins no write to a destination after this time, when its owner cancels the chunk.
  Clock::time_point deadline = Clock::time_point::max();
};

// Created, used and destroyed on one event loop.
class Lane {
 public:
  // A listener is never called from inside a method of the lane. It may call the lane, but not
  // destroy it.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnUp() = 0;
    // This gives more for the other end's Connect.
    virtual void OnDescription(absl::string_view /*description*/) {}
    // Final. The lane drops its windows when it is destroyed, or when running copies end.
    virtual void OnDown(const absl::Status& reason) = 0;
    virtual void OnMessage(absl::string_view message) = 0;
    // The other end wants a chunk. Pass it back to Serve, at any time, or not at all.
    virtual void OnRead(const Chunk& chunk) = 0;
    // Unless `result` says that the device failed, the chunk is in `destination`, and its source
    // was held for as long as it was read.
    virtual void OnArrived(const Chunk& chunk, Window destination, const absl::Status& result) = 0;
  };

  virtual ~Lane() = default;

  // Each end passes its description to the other's Connect, through the control plane.
  virtual std::string Describe() const = 0;
  virtual void Connect(absl::string_view remote_description) = 0;

  virtual uint32_t max_chunk_bytes() const = 0;
  // Unless this is true, the lane is given only windows that the CPU can address.
  virtual bool reaches_device_memory() const { return false; }
  // This says how many connections it keeps busy.
  virtual uint32_t width() const { return 1; }
  // For a lane that is up, this says whether all that it carries is encrypted and authenticated.
  virtual bool encrypted() const { return false; }

  // Messages and reads reach the other end in the order of these calls.
  virtual void Send(absl::string_view message) = 0;
  virtual void Read(const Chunk& chunk, Window destination) = 0;
  virtual void Serve(const Chunk& chunk, Window source) = 0;

  // Both drop this end's windows of the transfer promptly, without help from the other end.
  // Chunks that are cut short never arrive.
  virtual void CancelReads(uint64_t transfer) = 0;
  virtual void CancelServes(uint64_t transfer) = 0;
};

struct LaneOptions {
  // Exactly one end of a lane dials; the other may be unable to reach it.
  bool dials = false;
  // Prepared before. An end that dials may leave the choice to the kernel.
  std::string local_ip;
  std::string remote_ip;
};

struct NetworkOptions {
  using IsTrusted = std::function<bool(const std::string& ip)>;

  // These ports may be listened on, and are tried in this order. 0 is the kernel's choice.
  std::vector<uint16_t> ports = {0};
  uint8_t roce_traffic_class = 0;
  uint8_t roce_service_level = 0;
  // Any thread may ask whether an address is on a network where payload may go in the clear.
  IsTrusted is_trusted = [](const std::string&) { return false; };
  // A rail reads through this many queue pairs, and each bears this long a silence.
  uint32_t roce_queue_pairs = 2;
  std::chrono::milliseconds roce_retry_budget{15000};
  // A tcp lane takes the first of these that the kernel allows it, or else the kernel's default.
  std::vector<std::string> congestion_controls = {};
};

// What this refers to outlives the transport.
struct TransportContext {
  // The transport is created and destroyed on this loop, which serves its own sockets and timers.
  EventLoop& loop;
  Device& device;
  MemoryDirectory& memory;
  NetworkOptions network;
};

class Transport {
 public:
  virtual ~Transport() = default;

  // This is called on the transport's own loop. Readies it for lanes at an address of this node, or
  // says why there can be none. A link that is merely down is no reason. Safe to repeat.
  virtual absl::Status Prepare(const std::string& /*local_ip*/) { return absl::OkStatus(); }
  // That of all its lanes.
  virtual uint32_t max_chunk_bytes() const = 0;

  // This is called on the thread of `loop`.
  virtual absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                        const LaneOptions& options) = 0;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_TRANSPORT_H_
