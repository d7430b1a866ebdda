#include "daemon/transfer/fabric.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

Fabric::Fabric(driver::EventLoop& control, driver::Device& device, driver::MemoryDirectory& memory,
               const Options& options)
    : DataPlane(control, absl::Uniform<uint64_t>(absl::BitGen())),
      workers_(options.copy_threads),
      context_{control, device, workers_, memory, options.network} {}

absl::StatusOr<std::unique_ptr<Fabric>> Fabric::Start(driver::EventLoop& control,
                                                      driver::Device& device,
                                                      driver::MemoryDirectory& memory,
                                                      const Options& options) {
  std::unique_ptr<Fabric> fabric(new Fabric(control, device, memory, options));
  for (int i = 0; i < options.io_threads; ++i) {
    ASSIGN_OR_RETURN(auto loop, driver::EventLoop::Start("io"));
    fabric->loops_.push_back(std::move(loop));
  }
  return fabric;
}

void Fabric::Stop() {
  for (const auto& loop : loops_) loop->Stop();
  workers_.Stop();
}

bool Fabric::RunPosted() {
  bool any = false;
  for (const auto& loop : loops_) any |= loop->RunPosted();
  return any;
}

driver::EventLoop& Fabric::NextLoop() { return *loops_[turn_++ % loops_.size()]; }

absl::StatusOr<driver::Transport*> Fabric::Open(const std::string& transport) {
  if (!transports_.contains(transport)) {
    ASSIGN_OR_RETURN(auto opened, driver::OpenTransport(transport, context_));
    transports_.emplace(transport, std::move(opened));
  }
  return transports_.at(transport).get();
}

absl::Status Fabric::Prepare(const std::string& transport, const std::string& local_ip) {
  ASSIGN_OR_RETURN(driver::Transport * opened, Open(transport));
  return opened->Prepare(local_ip);
}

absl::StatusOr<DataPlane::Carrier> Fabric::CarrierOf(const std::string& transport,
                                                     driver::Executor& loop) {
  ASSIGN_OR_RETURN(driver::Transport * opened, Open(transport));
  driver::EventLoop& own =
      **std::ranges::find_if(loops_, [&loop](const auto& one) { return one.get() == &loop; });
  return Carrier{opened->max_chunk_bytes(), [opened, &own](driver::Lane::Listener& listener,
                                                           const driver::LaneOptions& options) {
                   return opened->NewLane(own, listener, options);
                 }};
}

}  // namespace npulink::daemon
