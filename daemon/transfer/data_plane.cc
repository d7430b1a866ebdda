#include "daemon/transfer/data_plane.h"

#include <utility>

#include "driver/rails/bundle.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {

std::shared_ptr<Path> DataPlane::AddPath() {
  auto path = std::make_shared<Path>(NextLoop());
  std::erase_if(paths_, [](const std::weak_ptr<Path>& old) { return old.expired(); });
  paths_.push_back(path);
  return path;
}

Path::MakeLane DataPlane::LocalLane(const Path& path) {
  return [carrier = CarrierOf("shm", path.loop())](driver::Lane::Listener& listener) -> NewLane {
    RETURN_IF_ERROR(carrier.status());
    return carrier->new_lane(listener, {});
  };
}

Path::MakeLane DataPlane::RemoteLane(const Path& path, const std::string& transport, bool dials,
                                     std::vector<Rail> rails,
                                     driver::Clock::duration silence_limit) {
  return [&loop = path.loop(), carrier = CarrierOf(transport, path.loop()), dials, silence_limit,
          rails = std::move(rails)](driver::Lane::Listener& listener) -> NewLane {
    RETURN_IF_ERROR(carrier.status());
    driver::Bundle::Options bundle{.dials = dials,
                                   .max_chunk_bytes = carrier->max_chunk_bytes,
                                   .silence_limit = silence_limit};
    for (const Rail& rail : rails) {
      const driver::LaneOptions options{dials, rail.local_ip, rail.remote_ip};
      bundle.rails.push_back({[new_lane = carrier->new_lane, options](driver::Lane::Listener& own) {
                                return new_lane(own, options);
                              },
                              rail.report});
    }
    return std::make_unique<driver::Bundle>(loop, listener, std::move(bundle));
  };
}

void DataPlane::Sweep() {
  for (const std::weak_ptr<Path>& weak : paths_) {
    if (const std::shared_ptr<Path> path = weak.lock()) path->Sweep();
  }
}

}  // namespace npulink::daemon
