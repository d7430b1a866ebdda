#include "daemon/transfer/fabric.h"

#include <utility>

#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

absl::StatusOr<std::unique_ptr<Fabric>> Fabric::Start(driver::EventLoop& control,
                                                      driver::Device& device,
                                                      const Options& options) {
  std::unique_ptr<Fabric> fabric(new Fabric(control, device, options));
  for (int i = 0; i < options.io_threads; ++i) {
    ASSIGN_OR_RETURN(auto loop, driver::EventLoop::Start("io"));
    fabric->loops_.push_back(std::move(loop));
  }
  // The last resort must work, or the daemon has no business starting.
  RETURN_IF_ERROR(fabric->Check("tcp"));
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

absl::Status Fabric::Check(const std::string& transport) { return Open(transport).status(); }

Fabric::NewPath Fabric::AddPath(const std::string& transport, driver::LaneOptions options) {
  driver::EventLoop& loop = NextLoop();
  auto path = std::make_shared<Path>(loop);
  std::erase_if(paths_, [](const std::weak_ptr<Path>& old) { return old.expired(); });
  paths_.push_back(path);
  return {std::move(path),
          [&loop, opened = Open(transport), options = std::move(options)](
              driver::Lane::Listener& listener) -> absl::StatusOr<std::unique_ptr<driver::Lane>> {
            RETURN_IF_ERROR(opened.status());
            return (*opened)->NewLane(loop, listener, options);
          }};
}

void Fabric::Sweep() {
  for (const std::weak_ptr<Path>& weak : paths_) {
    if (const std::shared_ptr<Path> path = weak.lock()) path->Sweep();
  }
}

}  // namespace npulink::daemon
