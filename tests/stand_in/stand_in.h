// A stand-in for the vendor's ACL runtime, as strict as that is documented to be.
//
// It has four devices of 1 GiB, with physical ids 0 to 3, of which the last is no other's peer.
// Device pointers lead to pages that cannot be touched; the bytes are in memfds. A call that breaks
// a rule fails, and says so on the standard error in a line that starts with "stand-in:".
//
// It reads $ASCEND_RT_VISIBLE_DEVICES. With $STAND_IN_OLD set, it lacks the pointer queries.

#ifndef NPULINK_TESTS_STAND_IN_STAND_IN_H_
#define NPULINK_TESTS_STAND_IN_STAND_IN_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

namespace npulink::stand_in {

inline constexpr uint64_t kDeviceBytes = uint64_t{1} << 30;

enum Code {
  kInvalid = 107000,
  kNoSuchDevice = 107001,
  kNoContext = 107002,
  kNotSupported = 207000,
  kNoMemory = 207001,
  kNoPermission = 207006,
};

// Both by physical id.
struct State {
  std::mutex mutex;  // Guards the rest, and the memory's books.
  std::map<const void*, int> contexts;
  std::set<std::pair<int, int>> peer_access;
};
State& TheState();

// Physical ids, by this process's ids.
const std::vector<int>& Visible();
// The physical id of this thread's context, or -1. Needs the mutex.
int CurrentDevice();
// Not the pid, as in a container.
int32_t BareTgid();

int Broken(int code, const char* rule);
inline int NoContext() { return Broken(kNoContext, "the thread has no current context"); }

}  // namespace npulink::stand_in

#endif  // NPULINK_TESTS_STAND_IN_STAND_IN_H_
