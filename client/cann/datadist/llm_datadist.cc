// The C++ class: turns the vendor's arguments into the engine's, and its errors into vendor codes.

#include "llm_datadist/llm_datadist.h"

#include <optional>
#include <string>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/cann/common/engine_slot.h"
#include "client/cann/common/last_error.h"
#include "client/cann/datadist/batch.h"
#include "client/cann/datadist/codes.h"
#include "client/cann/datadist/engine.h"
#include "client/cann/datadist/options.h"
#include "proto/base/status_macros.h"

namespace llm_datadist {
namespace {

namespace datadist = npulink::datadist;
using datadist::Engine;
using datadist::Options;
using datadist::Step;
using datadist::Transfer;

Status Report(const char* call, const absl::Status& status, Step step = Step::kOther) {
  if (!status.ok()) npulink::cann::SetLastError(call, status.message());
  return datadist::VendorCode(status, step);
}

absl::Status CheckRole(LlmRole role) {
  if (role >= LlmRole::kPrompt && role < LlmRole::kEnd) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("role ", static_cast<int32_t>(role), " is not kPrompt, kDecoder or kMix"));
}

datadist::CacheShape ShapeOf(const CacheDesc& description) {
  return {description.num_tensors, description.shape, description.data_type};
}

// Empty for -1, which means all there is.
absl::StatusOr<std::optional<uint64_t>> BytesOf(int64_t size) {
  if (size == -1) return std::optional<uint64_t>();
  if (size > 0) return std::optional<uint64_t>(size);
  return absl::InvalidArgumentError(absl::StrCat("size is ", size, "; it must be positive or -1"));
}

absl::Status CheckNoRow(const CacheIndex& remote) {
  if (remote.batch_index == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("batch_index is ", remote.batch_index, "; a transfer of blocks takes 0"));
}

absl::StatusOr<Transfer> TransferOf(const Cache& local, const CacheIndex& remote,
                                    const KvCacheExtParam& ext) {
  const datadist::Layers layers{{ext.src_layer_range.first, ext.src_layer_range.second},
                                {ext.dst_layer_range.first, ext.dst_layer_range.second},
                                ext.tensor_num_per_layer};
  RETURN_IF_ERROR(datadist::CheckLayers(layers));
  return Transfer{local.cache_id, {remote.cluster_id}, remote.cache_id, layers};
}

absl::StatusOr<Transfer> PushOf(const Cache& local, const CacheIndex& remote,
                                const KvCacheExtParam& ext) {
  if (local.cache_desc.placement != CachePlacement::kDevice) {
    return absl::InvalidArgumentError("the source's cache_desc.placement must be kDevice");
  }
  ASSIGN_OR_RETURN(Transfer transfer, TransferOf(local, remote, ext));
  ASSIGN_OR_RETURN(transfer.layers,
                   datadist::PushedLayers(transfer.layers, local.cache_desc.num_tensors));
  return transfer;
}

Status Report(const char* call, const datadist::BatchResult& result, std::vector<Status>& rets) {
  rets.insert(rets.end(), result.codes.begin(), result.codes.end());
  if (!result.causes.empty()) npulink::cann::SetLastError(call, result.causes);
  return result.code;
}

}  // namespace

class __attribute__((visibility("hidden"))) LlmDataDist::Impl
    : public npulink::cann::EngineSlot<Engine> {
 public:
  Impl(uint64_t cluster_id, LlmRole role) : cluster_id_(cluster_id), role_(role) {}

  absl::Status Initialize(const Options& options) {
    if (Acquire().ok()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRole(role_));
    ASSIGN_OR_RETURN(const datadist::Settings settings,
                     datadist::ParseSettings(cluster_id_, options));
    return Fill(IfFull::kKeep, [&] { return Engine::Open(settings); });
  }

  Status Call(const char* call, absl::FunctionRef<absl::Status(Engine&)> body,
              Step step = Step::kOther) {
    const absl::StatusOr<std::shared_ptr<Engine>> engine = Acquire();
    return engine.ok() ? Report(call, body(**engine), step) : Report(call, engine.status());
  }

 private:
  const uint64_t cluster_id_;
  const LlmRole role_;
};

LlmDataDist::LlmDataDist(uint64_t cluster_id, LlmRole role)
    : impl_(std::make_unique<Impl>(cluster_id, role)) {}

LlmDataDist::~LlmDataDist() {
  if (impl_->inherited()) std::ignore = impl_.release();
}

Status LlmDataDist::Initialize(const Options& options) {
  return Report(__func__, impl_->Initialize(options), Step::kOpen);
}

void LlmDataDist::Finalize() { impl_->Clear(); }

Status LlmDataDist::SetRole(LlmRole role, const Options& options) {
  const auto listen = [&](Engine& engine) -> absl::Status {
    RETURN_IF_ERROR(CheckRole(role));
    ASSIGN_OR_RETURN(const std::string name, datadist::ParseListenName(options));
    return engine.links().Listen(name);
  };
  return impl_->Call(__func__, listen, Step::kListen);
}

Status LlmDataDist::LinkLlmClusters(const std::vector<ClusterInfo>& clusters,
                                    std::vector<Status>& rets, int32_t timeout_in_millis) {
  const auto engine = impl_->Acquire();
  if (!engine.ok()) return Report(__func__, engine.status());
  return Report(__func__, datadist::LinkClusters((*engine)->links(), clusters, timeout_in_millis),
                rets);
}

Status LlmDataDist::UnlinkLlmClusters(const std::vector<ClusterInfo>& clusters,
                                      std::vector<Status>& rets, int32_t timeout_in_millis,
                                      bool force_flag) {
  const auto engine = impl_->Acquire();
  if (!engine.ok()) return Report(__func__, engine.status());
  return Report(
      __func__,
      datadist::UnlinkClusters((*engine)->links(), clusters, timeout_in_millis, force_flag), rets);
}

Status LlmDataDist::RegisterKvCache(const CacheDesc& cache_desc, const std::vector<uint64_t>& addrs,
                                    const RegisterCfg& /*cfg*/, int64_t& cache_id) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(const auto cache, engine.caches().Register(ShapeOf(cache_desc), addrs));
    cache_id = cache->id;
    return absl::OkStatus();
  });
}

Status LlmDataDist::UnregisterKvCache(int64_t cache_id) {
  return impl_->Call(__func__,
                     [&](Engine& engine) { return engine.caches().Unregister(cache_id); });
}

Status LlmDataDist::AllocateCache(const CacheDesc& cache_desc, Cache& cache) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    const bool on_host = cache_desc.placement == CachePlacement::kHost;
    ASSIGN_OR_RETURN(const auto allocated,
                     engine.caches().Allocate(ShapeOf(cache_desc),
                                              on_host ? npulink::kHostMemory : engine.device()));
    cache.cache_id = allocated->id;
    cache.tensor_addrs = allocated->tensors;
    cache.cache_desc = cache_desc;
    return absl::OkStatus();
  });
}

Status LlmDataDist::DeallocateCache(int64_t cache_id) {
  return impl_->Call(__func__,
                     [&](Engine& engine) { return engine.caches().Deallocate(cache_id); });
}

Status LlmDataDist::PullKvCache(const CacheIndex& src_cache_index, const Cache& dst_cache,
                                uint32_t batch_index, int64_t size,
                                const KvCacheExtParam& ext_param) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(const auto bytes, BytesOf(size));
    ASSIGN_OR_RETURN(const Transfer transfer, TransferOf(dst_cache, src_cache_index, ext_param));
    return engine.PullRow(transfer, src_cache_index.batch_index, batch_index, bytes);
  });
}

Status LlmDataDist::PullKvBlocks(const CacheIndex& src_cache_index, const Cache& dst_cache,
                                 const std::vector<uint64_t>& src_blocks,
                                 const std::vector<uint64_t>& dst_blocks,
                                 const KvCacheExtParam& ext_param) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    RETURN_IF_ERROR(CheckNoRow(src_cache_index));
    ASSIGN_OR_RETURN(const Transfer transfer, TransferOf(dst_cache, src_cache_index, ext_param));
    return engine.PullBlocks(transfer, src_blocks, dst_blocks);
  });
}

Status LlmDataDist::PushKvCache(const Cache& src_cache, const CacheIndex& dst_cache_index,
                                uint32_t src_batch_index, int64_t size,
                                const KvCacheExtParam& ext_param) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    if (size != -1) {
      return absl::InvalidArgumentError(absl::StrCat("size is ", size, "; a push takes only -1"));
    }
    ASSIGN_OR_RETURN(const Transfer transfer, PushOf(src_cache, dst_cache_index, ext_param));
    return engine.PushRow(transfer, src_batch_index, dst_cache_index.batch_index);
  });
}

Status LlmDataDist::PushKvBlocks(const Cache& src_cache, const CacheIndex& dst_cache_index,
                                 const std::vector<uint64_t>& src_blocks,
                                 const std::vector<uint64_t>& dst_blocks,
                                 const KvCacheExtParam& ext_param) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    RETURN_IF_ERROR(CheckNoRow(dst_cache_index));
    ASSIGN_OR_RETURN(const Transfer transfer, PushOf(src_cache, dst_cache_index, ext_param));
    return engine.PushBlocks(transfer, src_blocks, dst_blocks);
  });
}

Status LlmDataDist::CopyKvCache(const Cache& src_cache, const Cache& dst_cache,
                                uint32_t src_batch_index, uint32_t dst_batch_index, uint64_t offset,
                                int64_t size) {
  return impl_->Call(__func__, [&](Engine& engine) -> absl::Status {
    ASSIGN_OR_RETURN(const auto bytes, BytesOf(size));
    return engine.CopyRow({src_cache.cache_id, src_batch_index},
                          {dst_cache.cache_id, dst_batch_index}, offset, bytes);
  });
}

Status LlmDataDist::CopyKvBlocks(const Cache& src_cache, const Cache& dst_cache,
                                 const std::vector<uint64_t>& src_blocks,
                                 const std::vector<std::vector<uint64_t>>& dst_blocks_list) {
  return impl_->Call(__func__, [&](Engine& engine) {
    return engine.CopyBlocks(src_cache.cache_id, dst_cache.cache_id, src_blocks, dst_blocks_list);
  });
}

}  // namespace llm_datadist
