#include "daemon/transfer/threaded_data_plane.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {

ThreadedDataPlane::ThreadedDataPlane(driver::EventLoop& control, driver::Device& device,
                                     driver::MemoryDirectory& memory, const Options& options)
    : DataPlane(control, absl::Uniform<uint64_t>(absl::BitGen())),
      context_{control, device, memory, options.network} {}

absl::StatusOr<std::unique_ptr<ThreadedDataPlane>> ThreadedDataPlane::Start(
    driver::EventLoop& control, driver::Device& device, driver::MemoryDirectory& memory,
    const Options& options) {
  std::unique_ptr<ThreadedDataPlane> data_plane(
      new ThreadedDataPlane(control, device, memory, options));
  for (int i = 0; i < options.io_threads; ++i) {
    ASSIGN_OR_RETURN(auto loop, driver::EventLoop::Start("io"));
    data_plane->loops_.push_back(std::move(loop));
  }
  return data_plane;
}

void ThreadedDataPlane::Stop() {
  for (const auto& loop : loops_) loop->Stop();
  context_.device.Stop();
  blocking_->Stop();
}

bool ThreadedDataPlane::RunPosted() {
  bool any = false;
  for (const auto& loop : loops_) any |= loop->RunPosted();
  return any;
}

driver::EventLoop& ThreadedDataPlane::NextLoop() { return *loops_[turn_++ % loops_.size()]; }

size_t ThreadedDataPlane::IndexOf(const driver::Executor& loop) const {
  return std::ranges::find_if(loops_, [&loop](const auto& one) { return one.get() == &loop; }) -
         loops_.begin();
}

// The first rail, which carries the messages while it is up, stays with the path.
driver::Executor* ThreadedDataPlane::LoopOfRail(driver::Executor& home, size_t rail) {
  if (rail % loops_.size() == 0) return nullptr;
  return loops_[(IndexOf(home) + rail) % loops_.size()].get();
}

absl::StatusOr<driver::Transport*> ThreadedDataPlane::Open(const std::string& transport) {
  if (!transports_.contains(transport)) {
    ASSIGN_OR_RETURN(auto opened, driver::OpenTransport(transport, context_));
    transports_.emplace(transport, std::move(opened));
  }
  return transports_.at(transport).get();
}

absl::Status ThreadedDataPlane::Prepare(const std::string& transport, const std::string& local_ip) {
  ASSIGN_OR_RETURN(driver::Transport * opened, Open(transport));
  return opened->Prepare(local_ip);
}

absl::StatusOr<DataPlane::LaneFactory> ThreadedDataPlane::FactoryOf(const std::string& transport,
                                                                    driver::Executor& loop) {
  ASSIGN_OR_RETURN(driver::Transport * opened, Open(transport));
  driver::EventLoop& own = *loops_[IndexOf(loop)];
  return LaneFactory{opened->max_chunk_bytes(), [opened, &own](driver::Lane::Listener& listener,
                                                               const driver::LaneOptions& options) {
                       return opened->NewLane(own, listener, options);
                     }};
}

}  // namespace npulink::daemon
