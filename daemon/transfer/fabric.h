// The threads and transports that move bytes.

#ifndef NPULINK_DAEMON_TRANSFER_FABRIC_H_
#define NPULINK_DAEMON_TRANSFER_FABRIC_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/transfer/data_plane.h"
#include "driver/registry.h"

namespace npulink::daemon {

// Created and used on the control loop.
class Fabric final : public DataPlane {
 public:
  struct Options {
    int io_threads = 1;
    int copy_threads = 1;
    driver::NetworkOptions network;
  };

  static absl::StatusOr<std::unique_ptr<Fabric>> Start(driver::EventLoop& control,
                                                       driver::Device& device,
                                                       driver::MemoryDirectory& memory,
                                                       const Options& options);

  // Joins the threads. RunPosted then finishes their work, and says whether there was any.
  void Stop();
  bool RunPosted();

  driver::EventLoop& NextLoop() override;
  absl::Status Prepare(const std::string& transport, const std::string& local_ip) override;

  const std::vector<std::unique_ptr<driver::EventLoop>>& loops() const { return loops_; }
  driver::WorkerPool& workers() { return workers_; }

 private:
  Fabric(driver::EventLoop& control, driver::Device& device, driver::MemoryDirectory& memory,
         const Options& options);

  absl::StatusOr<Carrier> CarrierOf(const std::string& transport, driver::Executor& loop) override;
  absl::StatusOr<driver::Transport*> Open(const std::string& transport);

  std::vector<std::unique_ptr<driver::EventLoop>> loops_;
  size_t turn_ = 0;
  driver::WorkerPool workers_;
  const driver::TransportContext context_;
  std::map<std::string, std::unique_ptr<driver::Transport>> transports_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_FABRIC_H_
