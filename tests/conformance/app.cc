#include "tests/conformance/app.h"

#include <unistd.h>

#include <cstddef>
#include <cstring>
#include <tuple>

#include "tests/support/eventually.h"

namespace npulink::test {
namespace {

constexpr uint16_t kFirstPort = 26000;
constexpr uint16_t kClosedPort = 26999;

size_t TensorBytes(const CacheDesc& description) {
  return description.shape.at(0) * description.shape.at(1) * sizeof(int32_t);
}

// Watches memory that a transfer is writing.
__attribute__((no_sanitize("thread"))) uint32_t Peek(uintptr_t address) {
  return *reinterpret_cast<const volatile uint32_t*>(address);
}

}  // namespace

KvCacheExtParam Layers(std::pair<int32_t, int32_t> source, std::pair<int32_t, int32_t> destination,
                       uint8_t tensors_per_layer) {
  KvCacheExtParam layers{source, destination, tensors_per_layer};
  std::memset(layers.reserved, 0xA5, sizeof(layers.reserved));
  return layers;
}

CacheDesc Int32Cache(uint32_t tensors, int64_t rows, int64_t columns) {
  CacheDesc description{CachePlacement::kDevice, tensors, DT_INT32, {rows, columns}};
  std::memset(description.reserved, 0xA5, sizeof(description.reserved));
  return description;
}

Cache CacheWithId(int64_t id) { return {id}; }

ClusterInfo ClusterAt(uint64_t id, const std::string& ip, uint16_t port) {
  return {.remote_cluster_id = id, .remote_ip_infos = {{ip.c_str(), port}}};
}

ClusterInfo ClusterWithoutAddress(uint64_t id) { return {id}; }

std::string TakeMessage() {
  const char* const message = aclGetRecentErrMsg();
  return message == nullptr ? "" : message;
}

App::App(uint64_t id, std::string own_ip, std::string peer_ip, Memory memory)
    : dist(std::make_unique<LlmDataDist>(id, id == kP ? LlmRole::kPrompt : LlmRole::kDecoder)),
      id_(id),
      own_ip_(std::move(own_ip)),
      peer_ip_(std::move(peer_ip)),
      memory_(memory),
      // A restarted party has other contents, so that a stale link would show.
      words_(getpid()) {}

App::~App() {
  if (long_pull_.valid()) long_pull_.wait();
  dist.reset();
}

Options App::ClientOptions() const {
  return {{OPTION_DEVICE_ID, std::to_string(id_).c_str()}, {OPTION_SYNC_CACHE_WAIT_TIME, "30000"}};
}

Options App::ServerOptions() const {
  Options options = ClientOptions();
  options[OPTION_LISTEN_IP_INFO] = ListenAddress().c_str();
  return options;
}

std::string App::ListenAddress() const { return own_ip_ + ":" + std::to_string(kFirstPort + id_); }

ClusterInfo App::Self() const { return ClusterAt(id_, own_ip_, kFirstPort + id_); }

ClusterInfo App::Peer() const {
  ClusterInfo peer = ClusterAt(peer_id(), peer_ip_, kFirstPort + peer_id());
  peer.local_ip_infos = Self().remote_ip_infos;
  return peer;
}

ClusterInfo App::ClosedPort() const { return ClusterAt(peer_id(), peer_ip_, kClosedPort); }

Status App::InitializeWith(Options options, const char* key, const char* value) const {
  options[key] = value;
  return dist->Initialize(options);
}

Status App::Link(int32_t timeout_ms) { return dist->LinkLlmClusters({Peer()}, rets, timeout_ms); }

Status App::Unlink(int32_t timeout_ms) {
  return dist->UnlinkLlmClusters({Peer()}, rets, timeout_ms);
}

Status App::ForceUnlink() {
  return dist->UnlinkLlmClusters({ClusterWithoutAddress(peer_id())}, rets, 30'000, true);
}

Status App::Register(const CacheDesc& description) {
  Cache cache{.cache_desc = description};
  const size_t bytes = TensorBytes(description);
  for (uint32_t i = 0; i < description.num_tensors; ++i) {
    void* tensor = nullptr;
    if (memory_ == Memory::kMalloc) {
      tensor = malloced_.emplace_back(bytes).data();
    } else if (const aclError error = aclrtMalloc(&tensor, bytes, ACL_MEM_MALLOC_HUGE_FIRST)) {
      return error;
    }
    cache.tensor_addrs.push_back(reinterpret_cast<uintptr_t>(tensor));
  }
  const Status status = dist->RegisterKvCache(description, cache.tensor_addrs, {}, cache.cache_id);
  if (status != LLM_SUCCESS) return status;
  caches[cache.cache_id] = cache;
  return Fill(cache.cache_id);
}

Status App::Allocate(const CacheDesc& description) {
  Cache cache{};
  const Status status = dist->AllocateCache(description, cache);
  if (status != LLM_SUCCESS) return status;
  caches[cache.cache_id] = cache;
  return Fill(cache.cache_id);
}

Status App::Fill(int64_t cache_id) {
  const Cache& cache = caches.at(cache_id);
  for (const uintptr_t address : cache.tensor_addrs) {
    auto* const tensor = reinterpret_cast<uint32_t*>(address);
    for (size_t i = 0, count = TensorBytes(cache.cache_desc) / sizeof(*tensor); i < count; ++i) {
      tensor[i] = words_();
    }
  }
  return LLM_SUCCESS;
}

Status App::Dump(int64_t cache_id) {
  const Cache& cache = caches.at(cache_id);
  for (const uintptr_t address : cache.tensor_addrs) {
    output.append(reinterpret_cast<const char*>(address), TensorBytes(cache.cache_desc));
  }
  rets = {cache.cache_desc.num_tensors};
  return LLM_SUCCESS;
}

Status App::StartLongPull(int rounds) {
  const Cache& cache = caches.at(3);
  BlockList blocks(rounds * cache.cache_desc.shape[0]);
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = i % cache.cache_desc.shape[0];
  Fill(cache.cache_id);
  const uint32_t before = Peek(cache.tensor_addrs[0]);
  long_pull_ = std::async(std::launch::async, [this, cache, blocks] {
    const Status status = dist->PullKvBlocks({peer_id(), 2, 0}, cache, blocks, blocks);
    return std::pair(status, TakeMessage());
  });
  return Eventually([&] { return Peek(cache.tensor_addrs[0]) != before; }) ? LLM_SUCCESS
                                                                           : FinishLongPull();
}

Status App::FinishLongPull() {
  Status status = LLM_SUCCESS;
  std::tie(status, message) = long_pull_.get();
  return status;
}

}  // namespace npulink::test
