// A stand-in for the vendor's ACL runtime, as strict as its source. Where that is unknown, it takes
// the worse case.
//
// It has four devices of 1 GiB, with physical ids 0 to 3, of which the last is no other's peer.
// Device pointers lead to pages that cannot be touched; the bytes are in memfds. A call that breaks
// a rule fails, and says so on the standard error in a line that starts with "stand-in:".
//
// It is built once for each CANN release, and reads these variables:
//
//   ASCEND_RT_VISIBLE_DEVICES
//   STAND_IN_SOC     The chip. The default is an A3.
//   STAND_IN_LACKS   Calls that are there but not supported, as with an older driver.
//   STAND_IN_HIXL    "refuse" refuses imports, "silent" reads nothing, and "hang" never ends a
//   read. STAND_IN_FOLDER  It stands for the machine. `broken` gets those lines too, `<pid>` has a
//   process's
//                    Counters, `host` names the host's mount namespace, and streams stall while
//                    `stall` exists.

#ifndef NPULINK_TESTS_STAND_IN_STAND_IN_H_
#define NPULINK_TESTS_STAND_IN_STAND_IN_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace npulink::stand_in {

inline constexpr uint64_t kDeviceBytes = uint64_t{1} << 30;

enum Code {
  kInvalid = 107000,
  kNoSuchDevice = 107001,
  kNoContext = 107002,
  kTimeout = 507046,
  kAborted = 107023,
  kNotSupported = 207000,
  kNoMemory = 207001,
  kNoPermission = 207006,
};

struct Counters {
  std::atomic<uint64_t> waits;
  std::atomic<uint64_t> queued_copies;
  std::atomic<uint64_t> blocking_copies;
};
Counters& TheCounters();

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

bool IsBefore910();
// Gives the variable with that suffix.
std::string Setting(const char* name);
bool Is950();
bool Lacks(const char* call);

int Broken(int code, const char* rule);
inline int NoContext() { return Broken(kNoContext, "the thread has no current context"); }
bool IsOnLoop();

template <typename Body>
int InContext(Body body) {
  if (IsOnLoop()) return Broken(kInvalid, "any call may block, so no shared loop makes one");
  const std::lock_guard lock(TheState().mutex);
  return CurrentDevice() < 0 ? NoContext() : body();
}

}  // namespace npulink::stand_in

#endif  // NPULINK_TESTS_STAND_IN_STAND_IN_H_
