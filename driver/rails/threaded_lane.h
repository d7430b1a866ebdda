// Lets one loop use a lane that runs on another, so that a peer's rails spread over the threads.

#ifndef NPULINK_DRIVER_RAILS_THREADED_LANE_H_
#define NPULINK_DRIVER_RAILS_THREADED_LANE_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "driver/runtime/executor.h"
#include "driver/transport.h"

namespace npulink::driver {

using MakeLane = std::function<absl::StatusOr<std::unique_ptr<Lane>>(Lane::Listener&)>;

// The result and its listener belong to `home`. The real lane is made, used and destroyed on
// `away`, in the order of the calls. Its description comes through OnDescription, and a failure to
// make it through OnDown.
std::unique_ptr<Lane> NewThreadedLane(Executor& home, Lane::Listener& listener, Executor& away,
                                      MakeLane make_lane);

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RAILS_THREADED_LANE_H_
