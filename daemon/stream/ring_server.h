// The daemon's end of a session's ring: takes its tasks, starts them and posts their results.

#ifndef NPULINK_DAEMON_STREAM_RING_SERVER_H_
#define NPULINK_DAEMON_STREAM_RING_SERVER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/transfer/path.h"
#include "driver/event_loop.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// Created and closed from the control loop. Its work happens on `loop`.
class RingServer : public std::enable_shared_from_this<RingServer>,
                   private driver::EventLoop::Poller {
 public:
  struct Parts {
    std::shared_ptr<ipc::SessionRing> ring;
    ipc::UniqueFd doorbell;
    // Gets its staging here.
    std::shared_ptr<ClientMemory> memory;
    std::shared_ptr<const ConduitTable> conduits;
    // For copies.
    std::shared_ptr<Path> local_path;
  };

  // A server that was started must be closed.
  static std::shared_ptr<RingServer> Start(driver::EventLoop& loop, Parts parts);
  void Close();

 private:
  struct Running {
    std::weak_ptr<Side> side;
    std::shared_ptr<Path> path;
  };

  RingServer(driver::EventLoop& loop, Parts parts) : loop_(loop), parts_(std::move(parts)) {}

  bool Poll() override;
  bool Rest() override;
  void Wake();

  void Take(const ipc::Task& task);
  absl::Status StartTransfer(const ipc::Task& task);
  absl::StatusOr<std::vector<uint64_t>> CopyOut(ipc::ArenaSpan span) const;
  absl::StatusOr<Extents> ResolveLocal(const ipc::Task& task, ipc::ArenaSpan span) const;
  void Cancel(uint32_t ticket);
  void Complete(uint32_t ticket, const absl::Status& result);

  driver::EventLoop& loop_;
  Parts parts_;
  driver::EventLoop::Watch doorbell_watch_;
  absl::flat_hash_map<uint32_t, Running> running_;
  uint32_t taken_ = 0;
  uint32_t completed_ = 0;
  uint32_t announced_ = 0;
  bool polling_ = false;
  bool closed_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STREAM_RING_SERVER_H_
