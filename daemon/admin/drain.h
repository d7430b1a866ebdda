// Takes the node out of service without breaking off anything that has begun.
//
// New channels are refused at once. The channels that there are take new work until they fall
// quiet or the grace runs out, since one request of an application may be several transfers. After
// that only what has begun goes on, so a drain ends under any load.

#ifndef NPULINK_DAEMON_ADMIN_DRAIN_H_
#define NPULINK_DAEMON_ADMIN_DRAIN_H_

#include <chrono>
#include <cstdint>

#include "daemon/session/session_table.h"
#include "daemon/transfer/threaded_data_plane.h"
#include "npulink/v1/operator.pb.h"

namespace npulink::daemon {

// The object lives on the control loop.
class Drain {
 public:
  Drain(driver::Executor& control, ThreadedDataPlane& data_plane, const SessionTable& sessions,
        int node_id)
      : control_(control), data_plane_(data_plane), sessions_(sessions), node_id_(node_id) {}

  // A repeat can only shorten the grace.
  void Begin(std::chrono::milliseconds grace);
  void Undo();
  v1::DrainInfo Describe() const;

 private:
  void WaitForQuiet();
  void Shut();

  driver::Executor& control_;
  ThreadedDataPlane& data_plane_;
  const SessionTable& sessions_;
  const int node_id_;
  driver::Clock::time_point began_;
  driver::Clock::time_point grace_end_;
  driver::Timer next_look_;
  // Each I/O loop holds this until it has seen that no new work may begin. Before that, it may have
  // let a transfer pass and not yet have counted it.
  std::weak_ptr<void> shutting_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ADMIN_DRAIN_H_
