// The threads and transports that move bytes.

#ifndef NPULINK_DAEMON_TRANSFER_THREADED_DATA_PLANE_H_
#define NPULINK_DAEMON_TRANSFER_THREADED_DATA_PLANE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/transfer/data_plane.h"
#include "driver/registry/registry.h"
#include "driver/runtime/blocking_pool.h"

namespace npulink::daemon {

// Created and used on the control loop.
class ThreadedDataPlane final : public DataPlane {
 public:
  struct Options {
    int io_threads = 1;
    driver::NetworkOptions network;
  };

  static absl::StatusOr<std::unique_ptr<ThreadedDataPlane>> Start(driver::EventLoop& control,
                                                                  driver::Device& device,
                                                                  driver::MemoryDirectory& memory,
                                                                  const Options& options);

  // Joins the threads. RunPosted then finishes their work, and says whether there was any.
  void Stop();
  bool RunPosted();

  driver::EventLoop& NextLoop() override;
  absl::Status Prepare(const std::string& transport, const std::string& local_ip) override;

  const std::vector<std::unique_ptr<driver::EventLoop>>& loops() const { return loops_; }
  // This is for the daemon's own calls that may block, such as reading files.
  driver::BlockingPool& blocking() { return *blocking_; }

 private:
  ThreadedDataPlane(driver::EventLoop& control, driver::Device& device,
                    driver::MemoryDirectory& memory, const Options& options);

  absl::StatusOr<LaneFactory> FactoryOf(const std::string& transport,
                                        driver::Executor& loop) override;
  driver::Executor* LoopOfRail(driver::Executor& home, size_t rail) override;
  size_t IndexOf(const driver::Executor& loop) const;
  absl::StatusOr<driver::Transport*> Open(const std::string& transport);

  std::vector<std::unique_ptr<driver::EventLoop>> loops_;
  size_t turn_ = 0;
  const std::shared_ptr<driver::BlockingPool> blocking_ = std::make_shared<driver::BlockingPool>();
  const driver::TransportContext context_;
  std::map<std::string, std::unique_ptr<driver::Transport>> transports_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_THREADED_DATA_PLANE_H_
