// LLM-DataDist on npulink: links between clusters, and KV cache transfers over them.
//
// Every call blocks, has a deadline and may come from any thread. After a failure,
// aclGetRecentErrMsg() names the cause. docs/vendor/llm-datadist.md lists how this library differs
// from the vendor's.

#ifndef NPULINK_CANN_LLM_DATADIST_LLM_DATADIST_H_
#define NPULINK_CANN_LLM_DATADIST_LLM_DATADIST_H_

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "external/ge_common/api_error_codes.h"
#include "ge/llm_error_codes.h"

namespace llm_datadist {

using Status = ge::Status;
using AscendString = ge::AscendString;
using DataType = ge::DataType;

using ge::DT_BF16;
using ge::DT_BOOL;
using ge::DT_COMPLEX128;
using ge::DT_COMPLEX32;
using ge::DT_COMPLEX64;
using ge::DT_DOUBLE;
using ge::DT_DUAL;
using ge::DT_DUAL_SUB_INT8;
using ge::DT_DUAL_SUB_UINT8;
using ge::DT_FLOAT;
using ge::DT_FLOAT16;
using ge::DT_FLOAT4_E1M2;
using ge::DT_FLOAT4_E2M1;
using ge::DT_FLOAT6_E2M3;
using ge::DT_FLOAT6_E3M2;
using ge::DT_FLOAT8_E4M3FN;
using ge::DT_FLOAT8_E5M2;
using ge::DT_FLOAT8_E8M0;
using ge::DT_HIFLOAT8;
using ge::DT_INT16;
using ge::DT_INT2;
using ge::DT_INT32;
using ge::DT_INT4;
using ge::DT_INT64;
using ge::DT_INT8;
using ge::DT_QINT16;
using ge::DT_QINT32;
using ge::DT_QINT8;
using ge::DT_QUINT16;
using ge::DT_QUINT8;
using ge::DT_RESOURCE;
using ge::DT_STRING;
using ge::DT_STRING_REF;
using ge::DT_UINT1;
using ge::DT_UINT16;
using ge::DT_UINT2;
using ge::DT_UINT32;
using ge::DT_UINT64;
using ge::DT_UINT8;
using ge::DT_UNDEFINED;
using ge::DT_VARIANT;

constexpr Status LLM_SUCCESS = ge::SUCCESS;
constexpr Status LLM_FAILED = ge::FAILED;
using ge::LLM_ALREADY_LINK;
using ge::LLM_CLUSTER_NUM_EXCEED_LIMIT;
using ge::LLM_DEVICE_OUT_OF_MEMORY;
using ge::LLM_EXIST_LINK;
using ge::LLM_FEATURE_NOT_ENABLED;
using ge::LLM_KV_CACHE_NOT_EXIST;
using ge::LLM_LINK_BUSY;
using ge::LLM_LINK_FAILED;
using ge::LLM_NOT_YET_LINK;
using ge::LLM_NOTIFY_PROMPT_UNLINK_FAILED;
using ge::LLM_OUT_OF_MEMORY;
using ge::LLM_PARAM_INVALID;
using ge::LLM_PROCESSING_LINK;
using ge::LLM_TIMEOUT;
using ge::LLM_UNLINK_FAILED;
using ge::LLM_WAIT_PROC_TIMEOUT;

// Required: the device's number.
constexpr char OPTION_DEVICE_ID[] = "llm.DeviceId";
// `ip:port` or `[ipv6]:port`, for others to link to.
constexpr char OPTION_LISTEN_IP_INFO[] = "llm.ListenIpInfo";
// The time-out of a pull or push, in milliseconds. The default is 1000.
constexpr char OPTION_SYNC_CACHE_WAIT_TIME[] = "llm.SyncKvCacheWaitTime";
// Absent, or `hixl` for links that each end makes and removes for itself.
constexpr char OPTION_TRANSFER_BACKEND[] = "llm.TransferBackend";
// These have no effect.
constexpr char OPTION_LOCAL_COMM_RES[] = "llm.LocalCommRes";
constexpr char OPTION_GLOBAL_RESOURCE_CONFIG[] = "llm.GlobalResourceConfig";
constexpr char OPTION_BUF_POOL_CFG[] = "llm.BufPoolCfg";
constexpr char OPTION_ENABLE_SET_ROLE[] = "llm.EnableSwitchRole";

constexpr uint8_t kDefaultTensorNumPerLayer = 2U;

// Only a label: any role may listen, link, pull and push.
enum class LlmRole : int32_t { kPrompt = 1, kDecoder = 2, kMix = 3, kEnd = 4 };

enum class CachePlacement : uint32_t { kHost = 0U, kDevice = 1U };

// The `reserved` fields are never read.

struct IpInfo {
  AscendString ip;
  uint16_t port = 0U;
  uint8_t reserved[128];
};

struct ClusterInfo {
  uint64_t remote_cluster_id = 0U;
  int32_t remote_role_type = 0;
  std::vector<IpInfo> local_ip_infos;
  // One address: where the other cluster listens.
  std::vector<IpInfo> remote_ip_infos;
  uint8_t reserved[128];
};

// A row of a linked cluster's cache. Block transfers take row 0.
struct CacheIndex {
  uint64_t cluster_id;
  int64_t cache_id;
  uint32_t batch_index;
  uint8_t reserved[128];
};

// All tensors have this shape and type. shape[0] counts their rows, which are also their blocks.
struct CacheDesc {
  CachePlacement placement = CachePlacement::kDevice;
  uint32_t num_tensors = 0U;
  DataType data_type = DT_UNDEFINED;
  std::vector<int64_t> shape;
  uint8_t reserved[128];
};

struct Cache {
  int64_t cache_id = -1;
  std::vector<uintptr_t> tensor_addrs;
  CacheDesc cache_desc;
  uint8_t reserved[128];
};

// A range includes both ends. One that starts at -1 means all layers.
struct KvCacheExtParam {
  std::pair<int32_t, int32_t> src_layer_range = {-1, -1};
  std::pair<int32_t, int32_t> dst_layer_range = {-1, -1};
  uint8_t tensor_num_per_layer = kDefaultTensorNumPerLayer;
  uint8_t reserved[127];
};

struct RegisterCfg {
  uint8_t reserved[128] = {};
};

class ASCEND_FUNC_VISIBILITY LlmDataDist {
 public:
  // `cluster_id` must differ from those of its peers.
  LlmDataDist(uint64_t cluster_id, LlmRole role);
  LlmDataDist(const LlmDataDist&) = delete;
  LlmDataDist& operator=(const LlmDataDist&) = delete;
  ~LlmDataDist();

  // Attaches to the daemon and makes the device this thread's current one. A repeat changes
  // nothing. Until it has succeeded, every other call gives LLM_FAILED.
  Status Initialize(const std::map<AscendString, AscendString>& options);

  // Forces all links closed, unregisters all caches and frees the allocated ones.
  void Finalize();

  // Listens at the address in `options`, or stops listening. LLM_EXIST_LINK while linked.
  Status SetRole(LlmRole role, const std::map<AscendString, AscendString>& options = {});

  // Both append a result for each cluster to `rets`, and return the last failure among them. If
  // the call as a whole is refused, `rets` stays as it was.
  //
  // One end links, and both may then pull and push.
  Status LinkLlmClusters(const std::vector<ClusterInfo>& clusters, std::vector<Status>& rets,
                         int32_t timeout_in_millis = 1000);
  // Removes both ends. If the peer does not answer, the result is LLM_UNLINK_FAILED and the link
  // stays. With `force_flag`, removes this end alone, without waiting for the peer.
  Status UnlinkLlmClusters(const std::vector<ClusterInfo>& clusters, std::vector<Status>& rets,
                           int32_t timeout_in_millis = 1000, bool force_flag = false);

  // The memory stays the caller's, and must stay valid until it is unregistered. Cache ids count
  // from 1 after each Initialize.
  Status RegisterKvCache(const CacheDesc& cache_desc, const std::vector<uint64_t>& addrs,
                         const RegisterCfg& cfg, int64_t& cache_id);
  // When it returns, no transfer touches the memory. An unknown id is fine.
  Status UnregisterKvCache(int64_t cache_id);

  // Allocates and registers. The memory lasts until DeallocateCache or Finalize.
  Status AllocateCache(const CacheDesc& cache_desc, Cache& cache);
  Status DeallocateCache(int64_t cache_id);

  // On success every byte is in place. A refused transfer moves none; after any other failure,
  // the destination's rows or blocks are undefined. A `size` of -1 means the whole local row.
  Status PullKvCache(const CacheIndex& src_cache_index, const Cache& dst_cache,
                     uint32_t batch_index = 0U, int64_t size = -1,
                     const KvCacheExtParam& ext_param = {});
  Status PullKvBlocks(const CacheIndex& src_cache_index, const Cache& dst_cache,
                      const std::vector<uint64_t>& src_blocks,
                      const std::vector<uint64_t>& dst_blocks,
                      const KvCacheExtParam& ext_param = {});
  Status PushKvCache(const Cache& src_cache, const CacheIndex& dst_cache_index,
                     uint32_t src_batch_index = 0U, int64_t size = -1,
                     const KvCacheExtParam& ext_param = {});
  Status PushKvBlocks(const Cache& src_cache, const CacheIndex& dst_cache_index,
                      const std::vector<uint64_t>& src_blocks,
                      const std::vector<uint64_t>& dst_blocks,
                      const KvCacheExtParam& ext_param = {});

  // Between caches of this instance that have as many tensors. A `size` of -1 means the rest of
  // the source row.
  Status CopyKvCache(const Cache& src_cache, const Cache& dst_cache, uint32_t src_batch_index = 0U,
                     uint32_t dst_batch_index = 0U, uint64_t offset = 0U, int64_t size = -1);
  // Copies src_blocks[k] to element k of every list.
  Status CopyKvBlocks(const Cache& src_cache, const Cache& dst_cache,
                      const std::vector<uint64_t>& src_blocks,
                      const std::vector<std::vector<uint64_t>>& dst_blocks_list);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace llm_datadist

#endif  // NPULINK_CANN_LLM_DATADIST_LLM_DATADIST_H_
