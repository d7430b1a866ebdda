// A session, as its transfers see it on any thread.

#ifndef NPULINK_DAEMON_TRANSFER_SESSION_RESOURCES_H_
#define NPULINK_DAEMON_TRANSFER_SESSION_RESOURCES_H_

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "daemon/memory/address_space.h"
#include "daemon/transfer/call_handler.h"
#include "daemon/transfer/drain_state.h"
#include "driver/device.h"
#include "proto/base/mutex.h"

namespace npulink::daemon {

class Staging;

// These signals were raised before anyone waited. They outlast the other end, which may well signal
// and then go.
class RaisedSignals {
 public:
  void Raise(uint64_t handle, uint32_t index);
  bool Take(uint64_t handle, uint32_t index);
  void Forget(uint64_t handle);

 private:
  base::Mutex mutex_;
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> counts_ ABSL_GUARDED_BY(mutex_);
};

struct SessionResources {
  absl::Status AdmitWork() const {
    return drain_state != nullptr ? drain_state->AdmitWork() : absl::OkStatus();
  }

  uint32_t id = 0;
  uid_t user = 0;
  // The pid is 0 if it is not known here. A process may have several sessions.
  pid_t process = 0;
  // This is the session's own view of the back end, if the back end has such views.
  std::shared_ptr<driver::Device> device;
  AddressSpace space;
  std::shared_ptr<Staging> staging;
  RaisedSignals signals;
  // These two are null for the daemon's own memory, which takes no calls and goes on in a drain.
  std::shared_ptr<CallHandler> calls;
  DrainState* drain_state = nullptr;
  // This counts its unfinished claims on other nodes, one for each rank that they ask.
  std::atomic<uint32_t> own_claims = 0;
  // A job holds one of these to read some memory and write it back. The second is for device
  // memory, so that a stalled device never holds up a job on host memory.
  std::array<base::Mutex, 2> update_mutexes;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_SESSION_RESOURCES_H_
