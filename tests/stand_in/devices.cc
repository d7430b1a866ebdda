#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "tests/stand_in/stand_in.h"

namespace npulink::stand_in {
namespace {

constexpr int kDevices = 4;
constexpr int kLoneDevice = 3;
constexpr int kHbm = 1;

thread_local void* current_context = nullptr;
thread_local const char* recent_error = nullptr;

bool Exists(int32_t device) { return device >= 0 && device < std::ssize(Visible()); }
bool ArePeers(int one, int other) {
  return one != other && one != kLoneDevice && other != kLoneDevice;
}

// Handles are never used twice. Those up to kDevices are the default contexts.
void* Handle(uintptr_t number) { return reinterpret_cast<void*>(number); }

// A card belongs to one mount namespace at a time, besides the host's.
bool Claim(int device) {
  const std::string folder = Setting("FOLDER");
  std::string host;
  std::ifstream(folder + "/host") >> host;
  const std::string own = std::filesystem::read_symlink("/proc/self/ns/mnt");
  if (folder.empty() || host.empty() || own == host) return true;
  const std::string path = folder + "/card" + std::to_string(device);
  // The descriptor stays open, as a card's does.
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (flock(file, LOCK_EX | LOCK_NB) == 0) std::ofstream(path) << own;
  flock(file, LOCK_SH);
  std::string holder;
  std::ifstream(path) >> holder;
  return holder == own;
}

int MakeCurrent(void* context, int32_t device) {
  if (!Exists(device)) return Broken(kNoSuchDevice, "there is no such device");
  static const bool claimed = std::ranges::all_of(Visible(), Claim);
  if (!claimed) return Broken(kNoPermission, "another mount namespace has the card");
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

std::string Setting(const char* name) {
  const char* const value = secure_getenv((std::string("STAND_IN_") + name).c_str());
  return value != nullptr ? value : "";
}

bool Is950() { return Setting("SOC").starts_with("Ascend950"); }

bool Lacks(const char* call) { return Setting("LACKS").find(call) != std::string::npos; }

bool IsOnLoop() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  const std::string_view text = name.data();
  return text.ends_with("io") || text.ends_with("control");
}

Counters& TheCounters() {
  static Counters& counters = *[] {
    if (Setting("FOLDER").empty()) return new Counters{};
    const int file = open((Setting("FOLDER") + "/" + std::to_string(getpid())).c_str(),
                          O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ftruncate(file, sizeof(Counters)) != 0) std::abort();
    return static_cast<Counters*>(
        mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }();
  return counters;
}

int Broken(int code, const char* rule) {
  std::fprintf(stderr, "stand-in: %s\n", rule);
  recent_error = rule;
  if (!Setting("FOLDER").empty())
    std::ofstream(Setting("FOLDER") + "/broken", std::ios::app) << rule << '\n';

  return code;
}

extern "C" {

int aclInit(const char* /*config*/) {
  if (Lacks("aclInit")) return Broken(500000, "the driver is not loaded");
  static std::atomic<bool> done = false;
  return done.exchange(true) ? 100002 : 0;
}

const char* aclGetRecentErrMsg() { return std::exchange(recent_error, nullptr); }

const char* aclrtGetSocName() {
  static const auto& name = *new std::string(Setting("SOC"));
  return name.empty() ? "Ascend910_9382" : name.c_str();
}

int aclrtGetDeviceCount(uint32_t* count) {
  *count = Visible().size();
  return 0;
}

int aclrtGetPhyDevIdByLogicDevId(int32_t device, int32_t* physical) {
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
