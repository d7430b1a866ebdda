#include "driver/ascend/ascend_device.h"

#include <algorithm>
#include <map>
#include <utility>

#include "driver/ascend/copy_batch.h"
#include "driver/ascend/imports.h"
#include "driver/ascend/pinned_pool.h"
#include "driver/host/host_device.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr int kDdrMemory = 0;
constexpr int kHbmMemory = 1;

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
    RETURN_IF_ERROR(pinned->Grow());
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
  const std::shared_ptr<PinnedPool> pinned = std::make_shared<PinnedPool>(acl);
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

  absl::StatusOr<std::unique_ptr<DeviceMemory>> ImportByKey(const KeyedImport& wanted) override {
    return node_->imports->Open(contexts_ ? contexts_ : node_->contexts, wanted);
  }

  absl::StatusOr<HostBuffer> BorrowHostBuffer(size_t bytes) override {
    return node_->pinned->Borrow(bytes);
  }

  absl::Status Copy(absl::Span<const Span> to, absl::Span<const Span> from) override {
    return NewBatch().Copy(to, from,
                           [this](int one, int other) { return node_->Join(one, other); });
  }

  absl::Status Fill(absl::Span<const Span> to, uint8_t value) override {
    return NewBatch().Fill(to, value);
  }

  absl::StatusOr<std::string> Grant(absl::Span<const Span> from) override {
    ASSIGN_OR_RETURN(CardPort* const port, PortOf(from));
    return port->Grant(from);
  }

  absl::StatusOr<std::shared_ptr<CardLink>> LinkFor(absl::string_view grant,
                                                    absl::Span<const Span> to) override {
    ASSIGN_OR_RETURN(CardPort* const port, PortOf(to));
    return port->LinkFor(grant);
  }

 private:
  CopyBatch NewBatch() const { return {node_->acl, *node_->pinned, contexts_.get()}; }

  static absl::StatusOr<CardPort*> PortOf(absl::Span<const Span> spans) {
    CardPort* const port = Imports::PlaceOf(spans.front().memory).port;
    const auto is_there = [port](const Span& span) {
      return Imports::PlaceOf(span.memory).port == port;
    };
    if (port != nullptr && std::ranges::all_of(spans, is_there)) return port;
    return absl::AbortedError("the bytes are not all on one card");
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

  void ListBuffersIn(MemoryDirectory& directory) override { node_->pinned->ListIn(directory); }

  absl::Status OpenCardLane(const CardLaneOptions& options) override {
    ASSIGN_OR_RETURN(const VendorHixl hixl, VendorHixl::Load(node_->acl));
    if (options.card_ips.empty())
      return absl::FailedPreconditionError(
          "no card has an address in the cluster description or in /etc/hccn.conf");
    if (options.ports.empty()) return absl::FailedPreconditionError("avail_ports has no free port");
    node_->imports->UseCardLane(
        std::make_shared<CardLane>(CardLane{node_->acl, hixl, options, node_->threads}));
    return absl::OkStatus();
  }
  bool has_card_lane() const override { return node_->imports->has_card_lane(); }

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
