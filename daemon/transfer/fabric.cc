#include "daemon/transfer/fabric.h"

#include <utility>

#include "driver/rails/bundle.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

using NewLane = absl::StatusOr<std::unique_ptr<driver::Lane>>;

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

std::shared_ptr<Path> Fabric::AddPath(driver::EventLoop& loop) {
  auto path = std::make_shared<Path>(loop);
  std::erase_if(paths_, [](const std::weak_ptr<Path>& old) { return old.expired(); });
  paths_.push_back(path);
  return path;
}

Path::MakeLane Fabric::LocalLane(driver::EventLoop& loop) {
  return [&loop, opened = Open("shm")](driver::Lane::Listener& listener) -> NewLane {
    RETURN_IF_ERROR(opened.status());
    return (*opened)->NewLane(loop, listener, {});
  };
}

Path::MakeLane Fabric::RemoteLane(driver::EventLoop& loop, const std::string& transport, bool dials,
                                  std::vector<Rail> rails) {
  return [&loop, opened = Open(transport), dials,
          rails = std::move(rails)](driver::Lane::Listener& listener) -> NewLane {
    RETURN_IF_ERROR(opened.status());
    driver::Transport& carrier = **opened;
    driver::Bundle::Options bundle{.dials = dials, .max_chunk_bytes = carrier.max_chunk_bytes()};
    for (const Rail& rail : rails) {
      const driver::LaneOptions options{dials, rail.local_ip, rail.remote_ip};
      bundle.rails.push_back({[&loop, &carrier, options](driver::Lane::Listener& own) {
                                return carrier.NewLane(loop, own, options);
                              },
                              rail.report});
    }
    return std::make_unique<driver::Bundle>(loop, listener, std::move(bundle));
  };
}

void Fabric::Sweep() {
  for (const std::weak_ptr<Path>& weak : paths_) {
    if (const std::shared_ptr<Path> path = weak.lock()) path->Sweep();
  }
}

}  // namespace npulink::daemon
