#include "daemon/transfer/data_plane.h"

#include <utility>

#include "driver/rails/multi_rail_lane.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {

std::shared_ptr<DataPath> DataPlane::AddPath() {
  auto path = std::make_shared<DataPath>(NextLoop());
  std::erase_if(paths_, [](const std::weak_ptr<DataPath>& old) { return old.expired(); });
  paths_.push_back(path);
  return path;
}

DataPath::MakeLane DataPlane::LocalLane(const DataPath& path) {
  return [factory = FactoryOf("shm", path.loop())](driver::Lane::Listener& listener) -> NewLane {
    RETURN_IF_ERROR(factory.status());
    return factory->new_lane(listener, {});
  };
}

DataPath::MakeLane DataPlane::RemoteLane(const DataPath& path, const std::string& transport,
                                         bool dials, std::vector<Rail> rails,
                                         driver::Clock::duration silence_limit) {
  const auto plan = [&]() -> absl::StatusOr<driver::MultiRailLane::Options> {
    driver::MultiRailLane::Options lane{.dials = dials, .silence_limit = silence_limit};
    for (Rail& rail : rails) {
      driver::Executor* const away = LoopOfRail(path.loop(), lane.rails.size());
      ASSIGN_OR_RETURN(LaneFactory factory, FactoryOf(transport, away ? *away : path.loop()));
      lane.max_chunk_bytes = factory.max_chunk_bytes;
      const driver::LaneOptions options{dials, rail.local_ip, rail.remote_ip};
      lane.rails.push_back({[new_lane = std::move(factory.new_lane), options](
                                driver::Lane::Listener& own) { return new_lane(own, options); },
                            std::move(rail.report), away});
    }
    return lane;
  };
  return [&loop = path.loop(), lane = plan()](driver::Lane::Listener& listener) mutable -> NewLane {
    RETURN_IF_ERROR(lane.status());
    return std::make_unique<driver::MultiRailLane>(loop, listener, *std::move(lane));
  };
}

void DataPlane::Sweep(uint32_t session) {
  for (const std::weak_ptr<DataPath>& weak : paths_) {
    if (const std::shared_ptr<DataPath> path = weak.lock()) path->Sweep(session);
  }
}

}  // namespace npulink::daemon
