#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

#include "tests/stand_in/stand_in.h"

namespace npulink::stand_in {
namespace {

constexpr int kDevices = 4;
constexpr int kLoneDevice = 3;
constexpr int kHbm = 1;

thread_local void* current_context = nullptr;

bool Exists(int32_t device) { return device >= 0 && device < std::ssize(Visible()); }
bool ArePeers(int one, int other) {
  return one != other && one != kLoneDevice && other != kLoneDevice;
}

// Handles are never used twice. Those up to kDevices are the default contexts.
void* Handle(uintptr_t number) { return reinterpret_cast<void*>(number); }

int MakeCurrent(void* context, int32_t device) {
  if (!Exists(device)) return Broken(kNoSuchDevice, "there is no such device");
  const std::lock_guard lock(TheState().mutex);
  TheState().contexts[current_context = context] = Visible()[device];
  return 0;
}

}  // namespace

State& TheState() {
  static State& state = *new State;
  return state;
}

const std::vector<int>& Visible() {
  static const auto& visible = *[] {
    const char* const setting = secure_getenv("ASCEND_RT_VISIBLE_DEVICES");
    std::istringstream list(setting != nullptr ? setting : "0,1,2,3");
    auto* ids = new std::vector<int>;
    for (std::string id; std::getline(list, id, ',');) ids->push_back(std::stoi(id));
    return ids;
  }();
  return visible;
}

int CurrentDevice() {
  const auto found = TheState().contexts.find(current_context);
  return found == TheState().contexts.end() ? -1 : found->second;
}

int32_t BareTgid() { return getpid() + (1 << 23); }

int Broken(int code, const char* rule) {
  std::fprintf(stderr, "stand-in: %s\n", rule);
  return code;
}

extern "C" {

int aclInit(const char* /*config*/) {
  static std::atomic<bool> done = false;
  return done.exchange(true) ? 100002 : 0;
}

const char* aclrtGetSocName() { return "Ascend910_9382"; }

int aclrtGetDeviceCount(uint32_t* count) {
  *count = Visible().size();
  return 0;
}

int aclrtGetPhyDevIdByUserDevId(int32_t device, int32_t* physical) {
  if (!Exists(device)) return Broken(kNoSuchDevice, "there is no such device");
  *physical = Visible()[device];
  return 0;
}

int aclrtDeviceGetBareTgid(int32_t* id) {
  *id = BareTgid();
  return 0;
}

int aclrtSetDevice(int32_t device) { return MakeCurrent(Handle(device + 1), device); }

int aclrtGetDevice(int32_t* device) {
  const std::lock_guard lock(TheState().mutex);
  if (CurrentDevice() < 0) return kNoContext;
  *device = static_cast<int32_t>(std::ranges::find(Visible(), CurrentDevice()) - Visible().begin());
  return 0;
}

int aclrtCreateContext(void** context, int32_t device) {
  static std::atomic<uintptr_t> last = kDevices;
  return MakeCurrent(*context = Handle(++last), device);
}

int aclrtDestroyContext(void* context) {
  const std::lock_guard lock(TheState().mutex);
  if (context > Handle(kDevices) && TheState().contexts.erase(context) != 0) return 0;
  return Broken(kNoContext, "only a live context that was created can be destroyed");
}

int aclrtSetCurrentContext(void* context) {
  const std::lock_guard lock(TheState().mutex);
  // No broken rule: a caller that restores a context cannot know that it has gone.
  if (!TheState().contexts.contains(context)) return kNoContext;
  current_context = context;
  return 0;
}

int aclrtGetCurrentContext(void** context) {
  const std::lock_guard lock(TheState().mutex);
  if (CurrentDevice() < 0) return kNoContext;
  *context = current_context;
  return 0;
}

int aclrtDeviceCanAccessPeer(int32_t* can, int32_t device, int32_t peer) {
  if (!Exists(device) || !Exists(peer)) return Broken(kNoSuchDevice, "there is no such device");
  *can = ArePeers(Visible()[device], Visible()[peer]) ? 1 : 0;
  return 0;
}

int aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags) {
  const std::lock_guard lock(TheState().mutex);
  if (CurrentDevice() < 0) return NoContext();
  if (flags != 0 || !Exists(peer) || !ArePeers(CurrentDevice(), Visible()[peer])) {
    return Broken(kInvalid, "peer access takes a peer, and no flags");
  }
  TheState().peer_access.emplace(CurrentDevice(), Visible()[peer]);
  return 0;
}

int aclrtGetMemInfo(int kind, size_t* free, size_t* total) {
  const std::lock_guard lock(TheState().mutex);
  if (CurrentDevice() < 0) return NoContext();
  *free = *total = kind == kHbm ? kDeviceBytes : 0;
  return 0;
}

}  // extern "C"
}  // namespace npulink::stand_in
