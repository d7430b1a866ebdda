// The application that a test drives in a child process: an LLM-DataDist instance and its caches.

#ifndef NPULINK_TESTS_CONFORMANCE_APP_H_
#define NPULINK_TESTS_CONFORMANCE_APP_H_

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "acl/acl.h"
#include "llm_datadist/llm_datadist.h"

namespace npulink::test {

using namespace llm_datadist;  // As the vendor's programs do.

using Options = std::map<AscendString, AscendString>;
using BlockList = std::vector<uint64_t>;

// The cluster ids of the two parties, P and D.
inline constexpr uint64_t kP = 0;
inline constexpr uint64_t kD = 1;

enum class Memory { kAclrtMalloc, kMalloc };

KvCacheExtParam Layers(std::pair<int32_t, int32_t> source, std::pair<int32_t, int32_t> destination,
                       uint8_t tensors_per_layer = 2);
inline constexpr std::pair<int32_t, int32_t> kAllLayers = {-1, -1};

CacheDesc Int32Cache(uint32_t tensors = 4, int64_t rows = 8, int64_t columns = 16);
Cache CacheWithId(int64_t id);
ClusterInfo ClusterAt(uint64_t id, const std::string& ip, uint16_t port);
ClusterInfo ClusterWithoutAddress(uint64_t id);

class App {
 public:
  App(uint64_t id, std::string own_ip, std::string peer_ip, Memory memory);
  App(const App&) = delete;
  App& operator=(const App&) = delete;
  ~App();

  // Each party has a device and a port of its own.
  Options ClientOptions() const;
  Options ServerOptions() const;
  std::string ListenAddress() const;
  ClusterInfo Self() const;
  ClusterInfo Peer() const;
  // The peer's id and host, at a port where nobody listens.
  ClusterInfo ClosedPort() const;

  // Initializes with one option added or replaced.
  Status InitializeWith(Options options, const char* key, const char* value) const;
  Status Link(int32_t timeout_ms = 10'000);
  Status Unlink(int32_t timeout_ms = 10'000);
  Status ForceUnlink();

  // Gives the cache words that it has not held before, and that no other cache holds.
  Status Fill(int64_t cache_id);
  // Both fill the new cache.
  Status Register(const CacheDesc& description = Int32Cache());
  Status Allocate(const CacheDesc& description = Int32Cache());
  // Sets `output` to the cache's tensors, one after another, and `rets` to their number.
  Status Dump(int64_t cache_id);

  // Pulls the peer's cache 2 into cache 3, `rounds` times over in one call, on another thread.
  // Returns when the first bytes have landed. Both caches are BigCache().
  Status StartLongPull(int rounds);
  Status FinishLongPull();
  static CacheDesc BigCache() { return Int32Cache(4, 8, 64 * 1024); }

  std::unique_ptr<LlmDataDist> dist;
  std::map<int64_t, Cache> caches;
  // These go to the test after each step, and are then cleared.
  std::vector<Status> rets;
  std::string output;
  // Stands in for this thread's error text when the failure was another thread's.
  std::string message;

 private:
  uint64_t peer_id() const { return id_ == kP ? kD : kP; }

  uint64_t id_;
  std::string own_ip_;
  std::string peer_ip_;
  Memory memory_;
  std::minstd_rand words_;
  std::vector<std::vector<char>> malloced_;
  std::future<std::pair<Status, std::string>> long_pull_;
};

// aclGetRecentErrMsg(), or an empty string.
std::string TakeMessage();

}  // namespace npulink::test

#endif  // NPULINK_TESTS_CONFORMANCE_APP_H_
