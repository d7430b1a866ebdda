// Hands a KV cache from a prefill process to a decode process, with LLM-DataDist.
//
//   c++ pull_kv_cache.cc -o pull_kv_cache $(pkg-config --cflags --libs npulink-cann)
//   ./pull_kv_cache prefill 127.0.0.1 26000    # prints "ready", then serves until Ctrl-C
//   ./pull_kv_cache decode 127.0.0.1 26000     # the address of prefill

#include <acl/acl.h>
#include <llm_datadist/llm_datadist.h>

#include <csignal>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

using namespace llm_datadist;

namespace {

constexpr uint64_t kPrefillCluster = 0;
constexpr uint64_t kDecodeCluster = 1;
constexpr uint32_t kTensors = 8;  // A key and a value tensor for each of four layers.
constexpr int64_t kBlocks = 16;
constexpr int64_t kBlockValues = 4096;
constexpr size_t kBlockBytes = kBlockValues * sizeof(int32_t);

template <typename Code>
void Check(Code code) {
  if (code != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

// Stands in for what the model computes.
std::vector<int32_t> Computed(uint32_t tensor, uint64_t block) {
  std::vector<int32_t> values(kBlockValues);
  std::iota(values.begin(), values.end(), (tensor * kBlocks + block) * kBlockValues);
  return values;
}

void* BlockAddress(const Cache& cache, uint32_t tensor, uint64_t block) {
  return reinterpret_cast<void*>(cache.tensor_addrs[tensor] + block * kBlockBytes);
}

Cache NewCache(LlmDataDist& datadist) {
  CacheDesc description{};
  description.num_tensors = kTensors;
  description.data_type = DT_INT32;
  description.shape = {kBlocks, kBlockValues};
  Cache cache{};
  Check(datadist.AllocateCache(description, cache));
  return cache;
}

void Prefill(const std::string& ip, const std::string& port) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  LlmDataDist datadist(kPrefillCluster, LlmRole::kPrompt);
  const std::string address = ip + ":" + port;
  Check(datadist.Initialize({{OPTION_DEVICE_ID, "0"}, {OPTION_LISTEN_IP_INFO, address.c_str()}}));
  const Cache cache = NewCache(datadist);
  for (uint32_t tensor = 0; tensor < kTensors; ++tensor) {
    for (uint64_t block = 0; block < kBlocks; ++block) {
      Check(aclrtMemcpy(BlockAddress(cache, tensor, block), kBlockBytes,
                        Computed(tensor, block).data(), kBlockBytes, ACL_MEMCPY_HOST_TO_DEVICE));
    }
  }

  // Linking and pulling take nothing more from this process.
  std::puts("ready");
  std::fflush(stdout);
  int received = 0;
  sigwait(&stop, &received);
}

void Decode(const std::string& ip, const std::string& port) {
  LlmDataDist datadist(kDecodeCluster, LlmRole::kDecoder);
  Check(datadist.Initialize({{OPTION_DEVICE_ID, "1"}, {OPTION_SYNC_CACHE_WAIT_TIME, "10000"}}));
  const Cache cache = NewCache(datadist);

  ClusterInfo prefill{};
  prefill.remote_cluster_id = kPrefillCluster;
  prefill.remote_ip_infos = {{ip.c_str(), static_cast<uint16_t>(std::stoi(port)), {}}};
  std::vector<Status> results;
  Check(datadist.LinkLlmClusters({prefill}, results, /*timeout_in_millis=*/10000));

  // Cache ids count from 1 in each process.
  const CacheIndex source{kPrefillCluster, 1, 0, {}};
  const std::vector<uint64_t> from = {3, 4, 11};
  const std::vector<uint64_t> to = {7, 0, 1};
  Check(datadist.PullKvBlocks(source, cache, from, to));
  Check(datadist.UnlinkLlmClusters({prefill}, results, /*timeout_in_millis=*/10000));

  std::vector<int32_t> values(kBlockValues);
  for (uint32_t tensor = 0; tensor < kTensors; ++tensor) {
    for (size_t i = 0; i < from.size(); ++i) {
      Check(aclrtMemcpy(values.data(), kBlockBytes, BlockAddress(cache, tensor, to[i]), kBlockBytes,
                        ACL_MEMCPY_DEVICE_TO_HOST));
      if (values != Computed(tensor, from[i])) throw std::runtime_error("a block differs");
    }
  }
  std::printf("pulled and verified %zu bytes\n", kTensors * from.size() * kBlockBytes);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string role = argc == 4 ? argv[1] : "";
  if (role != "prefill" && role != "decode") {
    std::fputs("usage: pull_kv_cache prefill|decode PREFILL_IP PREFILL_PORT\n", stderr);
    return 2;
  }
  try {
    (role == "prefill" ? Prefill : Decode)(argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "pull_kv_cache: %s\n", error.what());
    return 1;
  }
  return 0;
}
