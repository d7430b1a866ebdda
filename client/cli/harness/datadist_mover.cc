#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/harness/contender.h"
#include "client/cli/harness/vendor_status.h"
#include "llm_datadist/llm_datadist.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

namespace llm = llm_datadist;

constexpr uint64_t kPrefillCluster = 0;
constexpr uint64_t kDecodeCluster = 1;
// Part of a name in our own daemon. No port is bound.
constexpr uint16_t kPrefillPort = 26000;
constexpr int32_t kTimeoutMs = 60'000;

class DataDistMover final : public Mover {
 public:
  explicit DataDistMover(const Party& party)
      : party_(party),
        prefill_(party.side == Side::kPrefill),
        datadist_(prefill_ ? kPrefillCluster : kDecodeCluster,
                  prefill_ ? llm::LlmRole::kPrompt : llm::LlmRole::kDecoder) {}

  absl::Status Initialize() {
    const std::string& ip = party_.ip(Side::kPrefill);
    std::map<llm::AscendString, llm::AscendString> options = {
        {llm::OPTION_DEVICE_ID, absl::StrCat(Scenario::DeviceOf(party_.side)).c_str()},
        {llm::OPTION_SYNC_CACHE_WAIT_TIME, absl::StrCat(kTimeoutMs).c_str()}};
    if (prefill_) options[llm::OPTION_LISTEN_IP_INFO] = absl::StrCat(ip, ":", kPrefillPort).c_str();
    server_ = {.remote_cluster_id = kPrefillCluster,
               .remote_ip_infos = {{.ip = ip.c_str(), .port = kPrefillPort}}};
    RETURN_IF_ERROR(FromVendor(datadist_.Initialize(options)));
    return RegisterCaches();
  }

  absl::Status Link() override {
    if (prefill_) return absl::OkStatus();
    std::vector<llm::Status> results;
    return FromVendor(datadist_.LinkLlmClusters({server_}, results, kTimeoutMs));
  }

  absl::Status Move(const BlockTable& table) override {
    if (prefill_ != (party_.scenario.operation == Operation::kPush)) return absl::OkStatus();
    const llm::KvCacheExtParam layers{.tensor_num_per_layer = 1};
    for (const llm::Cache& cache : caches_) {
      // Both parties registered in the same order, so their cache ids agree.
      const llm::CacheIndex remote{prefill_ ? kDecodeCluster : kPrefillCluster, cache.cache_id};
      RETURN_IF_ERROR(FromVendor(
          prefill_
              ? datadist_.PushKvBlocks(cache, remote, table.source, table.destination, layers)
              : datadist_.PullKvBlocks(remote, cache, table.source, table.destination, layers)));
    }
    return absl::OkStatus();
  }

  absl::Status Unlink() override {
    if (prefill_) return absl::OkStatus();
    std::vector<llm::Status> results;
    return FromVendor(datadist_.UnlinkLlmClusters({server_}, results, kTimeoutMs));
  }

 private:
  absl::Status RegisterCaches() {
    const Workload& workload = party_.scenario.workload;
    auto tensor = party_.pool.tensors().begin();
    for (const uint32_t block_bytes : workload.caches()) {
      llm::Cache& cache = caches_.emplace_back();
      cache.cache_desc = {.num_tensors = workload.layers,
                          .data_type = llm::DT_UINT8,
                          .shape = {workload.pool_blocks, block_bytes}};
      for (uint32_t layer = 0; layer < workload.layers; ++layer, ++tensor) {
        cache.tensor_addrs.push_back(reinterpret_cast<uintptr_t>(tensor->block(0)));
      }
      RETURN_IF_ERROR(FromVendor(
          datadist_.RegisterKvCache(cache.cache_desc, cache.tensor_addrs, {}, cache.cache_id)));
    }
    return absl::OkStatus();
  }

  const Party& party_;
  const bool prefill_;
  llm::LlmDataDist datadist_;
  llm::ClusterInfo server_{};
  std::vector<llm::Cache> caches_;
};

absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
  auto mover = std::make_unique<DataDistMover>(party);
  RETURN_IF_ERROR(mover->Initialize());
  return mover;
}

}  // namespace

const Contender kNpulink = {"npulink", Open};

}  // namespace npulink::harness
