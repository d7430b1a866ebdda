// The C++ class: turns the vendor's arguments into the engine's, and its errors into vendor codes.

#include "llm_datadist/llm_datadist.h"

#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/cann/common/last_error.h"
#include "client/cann/datadist/codes.h"
#include "client/cann/datadist/engine.h"
#include "client/cann/datadist/options.h"
#include "proto/ipc/status_macros.h"

namespace llm_datadist {
namespace {

namespace datadist = npulink::datadist;
using datadist::Engine;
using datadist::Options;
using datadist::Step;
using datadist::Transfer;
using npulink::LinkTarget;
using std::chrono::milliseconds;

Status Report(const char* call, const absl::Status& status, Step step = Step::kOther) {
  if (!status.ok()) npulink::cann::SetLastError(call, status.message());
  return datadist::VendorCode(status, step);
}

absl::Status CheckOffered(const std::string& call) {
  ASSIGN_OR_RETURN(const npulink::Session session, npulink::Session::Default());
  return session.CheckOffered(call);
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
  return Transfer{local.cache_id, remote.cluster_id, remote.cache_id, layers};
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

// The clusters of one link or unlink call.
class Batch {
 public:
  // An error here refuses the whole call.
  static absl::StatusOr<Batch> Of(const std::vector<ClusterInfo>& clusters, int32_t timeout_ms,
                                  bool needs_names) {
    if (timeout_ms <= 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("timeout_in_millis is ", timeout_ms, "; it must be positive"));
    }
    if (clusters.empty()) return absl::InvalidArgumentError("the list of clusters is empty");
    Batch batch;
    for (const ClusterInfo& cluster : clusters) RETURN_IF_ERROR(batch.Add(cluster, needs_names));
    return batch;
  }

  // Runs the entries that were not refused, and appends every entry's code to `rets`.
  Status Run(const char* call, Step step, std::vector<Status>& rets,
             absl::FunctionRef<std::vector<absl::Status>(absl::Span<const LinkTarget>)> action) {
    std::vector<absl::Status> results;
    if (!targets_.empty()) results = action(targets_);
    Status last_failure = LLM_SUCCESS;
    std::string causes;
    size_t next = 0;
    for (const Entry& entry : entries_) {
      const absl::Status& result = entry.refusal.ok() ? results[next++] : entry.refusal;
      rets.push_back(datadist::VendorCode(result, step));
      if (result.ok()) continue;
      last_failure = rets.back();
      absl::StrAppend(&causes, causes.empty() ? "" : "; ", "cluster ", entry.cluster_id, ": ",
                      result.message());
    }
    if (!causes.empty()) npulink::cann::SetLastError(call, causes);
    return last_failure;
  }

 private:
  struct Entry {
    uint64_t cluster_id = 0;
    absl::Status refusal;
  };

  absl::Status Add(const ClusterInfo& cluster, bool needs_name) {
    for (const IpInfo& address : cluster.local_ip_infos) {
      RETURN_IF_ERROR(datadist::NameOf(address).status());
    }
    std::string name;
    for (const IpInfo& address : cluster.remote_ip_infos) {
      ASSIGN_OR_RETURN(name, datadist::NameOf(address));
    }
    Entry& entry = entries_.emplace_back(Entry{cluster.remote_cluster_id});
    if (needs_name && cluster.remote_ip_infos.size() != 1) {
      entry.refusal = absl::InvalidArgumentError(absl::StrCat(
          "remote_ip_infos has ", cluster.remote_ip_infos.size(), " addresses; it needs one"));
    } else {
      targets_.push_back({cluster.remote_cluster_id, needs_name ? name : ""});
    }
    return absl::OkStatus();
  }

  std::vector<Entry> entries_;
  std::vector<LinkTarget> targets_;
};

}  // namespace

// Each call holds a reference to the engine, so a Finalize beside it frees nothing under it. A
// forked child is turned away before the lock, which a thread of its parent may have held.
class __attribute__((visibility("hidden"))) LlmDataDist::Impl {
 public:
  Impl(uint64_t cluster_id, LlmRole role) : cluster_id_(cluster_id), role_(role) {}

  bool inherited() const { return used_ && !npulink::Session::Default().ok(); }

  absl::Status Initialize(const Options& options) {
    if (Acquire().ok()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRole(role_));
    ASSIGN_OR_RETURN(const datadist::Settings settings,
                     datadist::ParseSettings(cluster_id_, options));
    RETURN_IF_ERROR(npulink::Session::Default().status());
    used_ = true;
    const std::lock_guard lock(mutex_);
    if (!engine_) {
      ASSIGN_OR_RETURN(engine_, Engine::Open(settings));
    }
    return absl::OkStatus();
  }

  void Finalize() {
    if (!used_ || inherited()) return;
    const std::lock_guard lock(mutex_);
    engine_.reset();
  }

  absl::StatusOr<std::shared_ptr<Engine>> Acquire() {
    if (used_) {
      RETURN_IF_ERROR(npulink::Session::Default().status());
      const std::lock_guard lock(mutex_);
      if (engine_) return engine_;
    }
    return absl::UnknownError("this instance is not initialised; call Initialize first");
  }

  Status Call(const char* call, absl::FunctionRef<absl::Status(Engine&)> body,
              Step step = Step::kOther) {
    const absl::StatusOr<std::shared_ptr<Engine>> engine = Acquire();
    return engine.ok() ? Report(call, body(**engine), step) : Report(call, engine.status());
  }

 private:
  const uint64_t cluster_id_;
  const LlmRole role_;
  // Whether the process had attached by the time of an Initialize.
  std::atomic<bool> used_ = false;
  std::mutex mutex_;
  std::shared_ptr<Engine> engine_;
};

LlmDataDist::LlmDataDist(uint64_t cluster_id, LlmRole role)
    : impl_(std::make_unique<Impl>(cluster_id, role)) {}

LlmDataDist::~LlmDataDist() {
  // A forked child's copy belongs to its parent, and may have been caught in mid-change.
  if (impl_->inherited()) std::ignore = impl_.release();
}

Status LlmDataDist::Initialize(const Options& options) {
  return Report(__func__, impl_->Initialize(options), Step::kOpen);
}

void LlmDataDist::Finalize() { impl_->Finalize(); }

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
  absl::StatusOr<Batch> batch = Batch::Of(clusters, timeout_in_millis, /*needs_names=*/true);
  if (!batch.ok()) return Report(__func__, batch.status());
  return batch->Run(__func__, Step::kLink, rets, [&](absl::Span<const LinkTarget> targets) {
    return (*engine)->links().Link(targets, milliseconds(timeout_in_millis));
  });
}

Status LlmDataDist::UnlinkLlmClusters(const std::vector<ClusterInfo>& clusters,
                                      std::vector<Status>& rets, int32_t timeout_in_millis,
                                      bool force_flag) {
  const auto engine = impl_->Acquire();
  if (!engine.ok()) return Report(__func__, engine.status());
  const absl::Status offered = CheckOffered("UnlinkLlmClusters");
  if (!offered.ok()) return Report(__func__, offered);
  datadist::Links& links = (*engine)->links();
  const auto mode = force_flag ? npulink::UnlinkMode::kForce : npulink::UnlinkMode::kBothEnds;
  absl::StatusOr<Batch> batch = Batch::Of(clusters, timeout_in_millis, links.UnlinkNeedsName(mode));
  if (!batch.ok()) return Report(__func__, batch.status());
  return batch->Run(__func__, Step::kUnlink, rets, [&](absl::Span<const LinkTarget> targets) {
    return links.Unlink(targets, mode, milliseconds(timeout_in_millis));
  });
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
