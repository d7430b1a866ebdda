// The threads and transports that move bytes, and every path that runs on them.

#ifndef NPULINK_DAEMON_TRANSFER_FABRIC_H_
#define NPULINK_DAEMON_TRANSFER_FABRIC_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/transfer/path.h"
#include "driver/registry.h"

namespace npulink::daemon {

// Created and used on the control loop.
class Fabric {
 public:
  struct Options {
    int io_threads = 1;
    int copy_threads = 1;
    // Empty if the daemon listens on no network address.
    std::string local_ip;
    std::vector<uint16_t> data_ports;
  };

  static absl::StatusOr<std::unique_ptr<Fabric>> Start(driver::EventLoop& control,
                                                       driver::Device& device,
                                                       const Options& options);

  // Joins the threads. RunPosted then finishes their work, and says whether there was any.
  void Stop();
  bool RunPosted();

  // The I/O loops take turns.
  driver::EventLoop& NextLoop();
  driver::WorkerPool& workers() { return workers_; }

  // Why the transport cannot be used here, if it cannot.
  absl::Status Check(const std::string& transport);

  // A path on one of the loops, and what will make its lane there.
  struct NewPath {
    std::shared_ptr<Path> path;
    Path::MakeLane make_lane;
  };
  NewPath AddPath(const std::string& transport, driver::LaneOptions options);

  // Has every path end the transfers whose memory was revoked.
  void Sweep();

 private:
  Fabric(driver::EventLoop& control, driver::Device& device, const Options& options)
      : workers_(options.copy_threads),
        context_{control, device, workers_, options.local_ip, options.data_ports} {}

  absl::StatusOr<driver::Transport*> Open(const std::string& transport);

  std::vector<std::unique_ptr<driver::EventLoop>> loops_;
  size_t turn_ = 0;
  driver::WorkerPool workers_;
  const driver::TransportContext context_;
  std::map<std::string, std::unique_ptr<driver::Transport>> transports_;
  std::vector<std::weak_ptr<Path>> paths_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_FABRIC_H_
