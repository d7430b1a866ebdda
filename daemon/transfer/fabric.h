// The threads and transports that move bytes, and every path that runs on them.

#ifndef NPULINK_DAEMON_TRANSFER_FABRIC_H_
#define NPULINK_DAEMON_TRANSFER_FABRIC_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/transfer/path.h"
#include "driver/rails/rail.h"
#include "driver/registry.h"

namespace npulink::daemon {

// Created and used on the control loop.
class Fabric {
 public:
  struct Options {
    int io_threads = 1;
    int copy_threads = 1;
    driver::NetworkOptions network;
  };

  struct Rail {
    std::string local_ip;
    std::string remote_ip;
    std::shared_ptr<driver::RailReport> report;
  };

  static absl::StatusOr<std::unique_ptr<Fabric>> Start(driver::EventLoop& control,
                                                       driver::Device& device,
                                                       driver::MemoryDirectory& memory,
                                                       const Options& options);

  // Joins the threads. RunPosted then finishes their work, and says whether there was any.
  void Stop();
  bool RunPosted();

  // The I/O loops take turns.
  driver::EventLoop& NextLoop();
  const std::vector<std::unique_ptr<driver::EventLoop>>& loops() const { return loops_; }
  driver::WorkerPool& workers() { return workers_; }
  Ledger& ledger() { return ledger_; }

  // Readies the transport for lanes at an address of this node, or says why it cannot be used.
  absl::Status Prepare(const std::string& transport, const std::string& local_ip);

  std::shared_ptr<Path> AddPath(driver::EventLoop& loop);
  // For a path on that loop: the lane to this daemon itself, and one to another.
  Path::MakeLane LocalLane(driver::EventLoop& loop);
  Path::MakeLane RemoteLane(driver::EventLoop& loop, const std::string& transport, bool dials,
                            std::vector<Rail> rails);

  Gate& gate() { return gate_; }

  // Has every path end the transfers whose memory was revoked.
  void Sweep();

 private:
  Fabric(driver::EventLoop& control, driver::Device& device, driver::MemoryDirectory& memory,
         const Options& options)
      : ledger_(control),
        workers_(options.copy_threads),
        context_{control, device, workers_, memory, options.network} {}

  absl::StatusOr<driver::Transport*> Open(const std::string& transport);

  Ledger ledger_;
  std::vector<std::unique_ptr<driver::EventLoop>> loops_;
  size_t turn_ = 0;
  driver::WorkerPool workers_;
  const driver::TransportContext context_;
  std::map<std::string, std::unique_ptr<driver::Transport>> transports_;
  std::vector<std::weak_ptr<Path>> paths_;
  Gate gate_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_FABRIC_H_
