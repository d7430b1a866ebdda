#include "driver/ascend/ascend_device.h"

#include <algorithm>
#include <map>
#include <utility>

#include "driver/ascend/imports.h"
#include "driver/ascend/pinned_pool.h"
#include "driver/host/host_device.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr int kDdrMemory = 0;
constexpr int kHbmMemory = 1;
constexpr size_t kDetourBytes = 2 << 20;

// This is what all views of the back end share.
struct AscendNode {
  explicit AscendNode(const VendorAcl& runtime) : acl(runtime) {}

  absl::Status Survey() {
    hardware = {.soc_name = acl.soc_name, .physical_ids = acl.physical_ids};
    for (int device = 0; device < std::ssize(acl.physical_ids); ++device) {
      RETURN_IF_ERROR(contexts->Enter(device));
      size_t free = 0;
      size_t total = 0;
      RETURN_IF_ERROR(acl.memory_info(kHbmMemory, &free, &total));
      if (total == 0) RETURN_IF_ERROR(acl.memory_info(kDdrMemory, &free, &total));
      capacities[acl.physical_ids[device]] = total;
    }
    return acl.bare_tgid(&hardware.importer_id);
  }

  // This says whether the two devices reach each other's memory. It may change the thread's
  // context.
  absl::StatusOr<bool> Join(int one, int other) {
    const std::pair<int, int> pair = std::minmax(one, other);
    const base::Lock lock(mutex);
    if (const auto known = joined.find(pair); known != joined.end()) return known->second;
    for (const auto& [from, to] : {std::pair(one, other), std::pair(other, one)}) {
      int32_t can = 0;
      RETURN_IF_ERROR(contexts->Enter(from));
      absl::Status status = acl.can_access_peer(&can, from, to);
      if (status.ok() && can != 0) status = acl.enable_peer_access(to, 0);
      if (absl::IsUnimplemented(status) || (status.ok() && can == 0)) return joined[pair] = false;
      RETURN_IF_ERROR(status);
    }
    return joined[pair] = true;
  }

  const VendorAcl& acl;
  // The daemon's own. They keep every device open, and with it its peer access.
  const std::shared_ptr<VendorContexts> contexts = std::make_shared<VendorContexts>(acl);
  const std::shared_ptr<Imports> imports = std::make_shared<Imports>(acl);
  const std::shared_ptr<BlockingPool> threads = std::make_shared<BlockingPool>();
  const std::shared_ptr<PinnedPool> pinned = std::make_shared<PinnedPool>(acl, threads);
  std::unique_ptr<Device> host;
  Hardware hardware;
  // The entries go by physical id.
  std::map<int, uint64_t> capacities;
  base::Mutex mutex;
  std::map<std::pair<int, int>, bool> joined ABSL_GUARDED_BY(mutex);
};

class AscendContext final : public DeviceContext {
 public:
  // With no contexts of its own, it works in those that the memory was imported in.
  AscendContext(std::shared_ptr<AscendNode> node, std::shared_ptr<VendorContexts> contexts)
      : node_(std::move(node)), contexts_(std::move(contexts)) {}

  absl::StatusOr<std::unique_ptr<DeviceMemory>> ImportByKey(int physical_id, const std::string& key,
                                                            uint64_t size) override {
    ASSIGN_OR_RETURN(const int device, node_->acl.DeviceWith(physical_id));
    return node_->imports->Open(contexts_ ? contexts_ : node_->contexts, device, key, size);
  }

  absl::StatusOr<std::shared_ptr<std::byte>> BorrowHostBuffer(size_t bytes) override {
    return node_->pinned->Borrow(bytes);
  }

  absl::Status Copy(absl::Span<const Span> to, absl::Span<const Span> from) override {
    absl::Status status;
    ForEachStretch(to, from, [&](const Span& destination, const Span& source) {
      if (status.ok() && source.iov_len != 0) status = CopyStretch(destination, source);
    });
    return status;
  }

  absl::Status Fill(absl::Span<const Span> to, uint8_t value) override {
    for (const Span& piece : to) {
      const Imports::Place place = Imports::PlaceOf(piece.memory);
      if (place.contexts == nullptr) {
        RETURN_IF_ERROR(HostContext().Fill({piece}, value));
      } else {
        RETURN_IF_ERROR(Enter(place));
        RETURN_IF_ERROR(node_->acl.fill(piece.iov_base, piece.iov_len, value, piece.iov_len));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Enter(const Imports::Place& place) const {
    return (contexts_ ? *contexts_ : *place.contexts).Enter(place.device);
  }

  absl::Status CopyAt(const Imports::Place& place, std::byte* to, const std::byte* from,
                      size_t bytes, VendorAcl::CopyKind kind) const {
    RETURN_IF_ERROR(Enter(place));
    return node_->acl.copy(to, bytes, from, bytes, kind);
  }

  absl::Status CopyStretch(const Span& out, const Span& in) const {
    const Imports::Place destination = Imports::PlaceOf(out.memory);
    const Imports::Place source = Imports::PlaceOf(in.memory);
    if (destination.contexts == nullptr && source.contexts == nullptr) {
      return HostContext().Copy({out}, {in});
    }
    auto* const to = static_cast<std::byte*>(out.iov_base);
    const auto* const from = static_cast<const std::byte*>(in.iov_base);
    const size_t bytes = in.iov_len;
    if (source.contexts == nullptr) {
      return CopyAt(destination, to, from, bytes, VendorAcl::kHostToDevice);
    }
    if (destination.contexts == nullptr) {
      return CopyAt(source, to, from, bytes, VendorAcl::kDeviceToHost);
    }
    bool direct = destination.device == source.device;
    if (!direct) {
      ASSIGN_OR_RETURN(direct, node_->Join(destination.device, source.device));
    }
    if (direct) return CopyAt(destination, to, from, bytes, VendorAcl::kDeviceToDevice);

    ASSIGN_OR_RETURN(const auto detour, node_->pinned->Borrow(std::min(bytes, kDetourBytes)));
    for (size_t at = 0; at < bytes; at += kDetourBytes) {
      const size_t step = std::min(kDetourBytes, bytes - at);
      RETURN_IF_ERROR(CopyAt(source, detour.get(), from + at, step, VendorAcl::kDeviceToHost));
      RETURN_IF_ERROR(CopyAt(destination, to + at, detour.get(), step, VendorAcl::kHostToDevice));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<AscendNode> node_;
  const std::shared_ptr<VendorContexts> contexts_;
};

class AscendDevice final : public Device {
 public:
  AscendDevice(std::shared_ptr<AscendNode> node, std::shared_ptr<VendorContexts> contexts)
      : node_(std::move(node)),
        context_(std::make_shared<AscendContext>(node_, std::move(contexts))) {}
  // Destroying the runtime's contexts blocks. Each view has a turn of its own for that.
  ~AscendDevice() override {
    node_->threads->Submit(reinterpret_cast<uintptr_t>(this), [unused = std::move(context_)] {});
  }

  const Hardware* hardware() const override { return &node_->hardware; }

  uint64_t Capacity(int physical_id) const override {
    if (physical_id < 0) return node_->host->Capacity(physical_id);
    const auto found = node_->capacities.find(physical_id);
    return found == node_->capacities.end() ? 0 : found->second;
  }
  std::optional<uint64_t> SharedCapacity() const override { return std::nullopt; }

  std::shared_ptr<Device> Isolate() override {
    return std::make_shared<AscendDevice>(node_, std::make_shared<VendorContexts>(node_->acl));
  }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> Import(int physical_id, base::UniqueFd descriptor,
                                                       uint64_t size) override {
    if (physical_id < 0) return node_->host->Import(physical_id, std::move(descriptor), size);
    return absl::InvalidArgumentError("the ascend driver takes device memory only by IPC key");
  }

  void Submit(const Work& work, Job job) override {
    if (!work.on_device) return node_->host->Submit(work, std::move(job));
    node_->threads->Submit(work.owner,
                           [context = context_, job = std::move(job)]() mutable { job(*context); });
  }

  void Stop() override {
    node_->threads->Stop();
    node_->host->Stop();
  }

 private:
  const std::shared_ptr<AscendNode> node_;
  std::shared_ptr<AscendContext> context_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenAscendDevice(const DeviceOptions& options) {
  ASSIGN_OR_RETURN(const VendorAcl* const acl, VendorAcl::Get());
  if (acl->physical_ids.empty()) {
    return absl::FailedPreconditionError(
        "the ACL runtime shows no device; check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES");
  }
  auto node = std::make_shared<AscendNode>(*acl);
  ASSIGN_OR_RETURN(node->host, OpenHostDevice(options));
  RETURN_IF_ERROR(node->Survey());
  return std::make_unique<AscendDevice>(std::move(node), nullptr);
}

}  // namespace npulink::driver
