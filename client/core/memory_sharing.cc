#include "client/core/memory_sharing.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/ipc/mapping.h"
#include "proto/ipc/status_macros.h"
#include "proto/ipc/vendor_acl.h"

namespace npulink::internal {
namespace {

using ipc::VendorAcl;

// The inference products need a P2P policy for copies between devices.
constexpr int kHugeFirstP2p = 3;

struct MappedMemory final : SharedMemory {
  ipc::Mapping mapping;
};

struct KeyedMemory final : SharedMemory {
  KeyedMemory(const VendorAcl& runtime, std::shared_ptr<ipc::VendorContexts> own, int id)
      : acl(runtime), contexts(std::move(own)), runtime_device(id) {}

  ~KeyedMemory() override {
    const ipc::KeepVendorContext keep(acl);
    if (!contexts->Enter(runtime_device).ok()) return;
    if (!key.empty()) acl.close_key(key.c_str()).IgnoreError();
    if (owned != nullptr) acl.free(owned).IgnoreError();
  }

  const VendorAcl& acl;
  const std::shared_ptr<ipc::VendorContexts> contexts;
  const int runtime_device;
  // Null if the application allocated it.
  void* owned = nullptr;
};

// Device memory goes by IPC key. A process without the runtime can still use host memory.
class KeySharing final : public MemorySharing {
 public:
  KeySharing(std::vector<DeviceInfo> of_node, int importer_id)
      : of_node_(std::move(of_node)), importer_id_(importer_id) {
    if (acl_.ok()) contexts_ = std::make_shared<ipc::VendorContexts>(**acl_);
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int device, size_t bytes) override {
    if (device == kHostMemory) return MemorySharing::Create(device, bytes);
    constexpr size_t kHuge = ipc::kHugePageBytes;
    return Share({device, {0, (bytes + kHuge - 1) / kHuge * kHuge}});
  }

  absl::StatusOr<std::optional<DeviceRange>> Find(Range range, int likely_device) override {
    if (!acl_.ok()) return std::nullopt;
    const VendorAcl& acl = **acl_;
    const ipc::KeepVendorContext keep(acl);
    RETURN_IF_ERROR(Enter(likely_device).status());
    void* const start = reinterpret_cast<void*>(range.address);
    VendorAcl::PointerAttributes attributes;
    const absl::Status known = acl.pointer_attributes(start, &attributes);
    DeviceRange found{likely_device, range};
    if (absl::IsUnimplemented(known)) {
      // Only device memory can be exported.
      if (!Share(found).ok()) return std::nullopt;
    } else if (!known.ok() || attributes.location != VendorAcl::PointerAttributes::kOnDevice) {
      return std::nullopt;
    } else {
      ASSIGN_OR_RETURN(found.device, NodeIdOf(attributes.device));
    }

    void* base = nullptr;
    size_t whole = 0;
    if (!acl.address_range(start, &base, &whole).ok()) return found;
    found.range = {reinterpret_cast<uintptr_t>(base), whole};
    if (range.length <= found.range.address + whole - range.address) return found;
    return absl::InvalidArgumentError(absl::StrCat("the ", range.length, " bytes at 0x",
                                                   absl::Hex(range.address),
                                                   " run past the end of their device memory"));
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> Export(const DeviceRange& memory) override {
    return Share(memory);
  }

  void SetImporter(int importer_id) override { importer_id_ = importer_id; }

  absl::Status Readmit(const SharedMemory& memory) override {
    const ipc::KeepVendorContext keep(**acl_);
    RETURN_IF_ERROR(Enter(memory.device).status());
    return Admit(memory);
  }

  std::optional<std::vector<int>> PhysicalIds() const override {
    return acl_.ok() ? std::optional((*acl_)->physical_ids) : std::nullopt;
  }

 private:
  absl::StatusOr<int> NodeIdOf(uint32_t runtime_device) const {
    const std::vector<int>& physical_ids = (*acl_)->physical_ids;
    if (runtime_device < physical_ids.size()) {
      const auto found =
          std::ranges::find(of_node_, physical_ids[runtime_device], &DeviceInfo::physical_id);
      if (found != of_node_.end()) return found->id;
    }
    return absl::InvalidArgumentError(absl::StrCat("the memory is on device ", runtime_device,
                                                   ", which npulinkd does not serve"));
  }

  // Makes our context on the device current, and gives the runtime's id for it.
  absl::StatusOr<int> Enter(int device) const {
    const auto known = std::ranges::find(of_node_, device, &DeviceInfo::id);
    if (known == of_node_.end()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no device ", device));
    }
    ASSIGN_OR_RETURN(const int id, (*acl_)->DeviceWith(known->physical_id));
    RETURN_IF_ERROR(contexts_->Enter(id));
    return id;
  }

  // With no address, it allocates the memory too.
  absl::StatusOr<std::unique_ptr<SharedMemory>> Share(const DeviceRange& wanted) const {
    RETURN_IF_ERROR(acl_.status());
    const VendorAcl& acl = **acl_;
    const ipc::KeepVendorContext keep(acl);
    ASSIGN_OR_RETURN(const int id, Enter(wanted.device));
    auto memory = std::make_unique<KeyedMemory>(acl, contexts_, id);
    memory->device = wanted.device;
    Range& range = memory->range = wanted.range;
    if (range.address == 0) {
      RETURN_IF_ERROR(acl.allocate(&memory->owned, range.length, kHugeFirstP2p));
      range.address = reinterpret_cast<uintptr_t>(memory->owned);
    }
    std::array<char, VendorAcl::kKeyBytes + 1> key{};
    RETURN_IF_ERROR(acl.export_key(reinterpret_cast<void*>(range.address), range.length, key.data(),
                                   VendorAcl::kKeyBytes, 0));
    memory->key = key.data();
    RETURN_IF_ERROR(Admit(*memory));
    return memory;
  }

  absl::Status Admit(const SharedMemory& memory) const {
    int32_t importer = importer_id_;
    return (*acl_)->allow_importers(memory.key.c_str(), &importer, 1);
  }

  const absl::StatusOr<const VendorAcl*> acl_ = VendorAcl::Get();
  const std::vector<DeviceInfo> of_node_;
  std::atomic<int> importer_id_;
  std::shared_ptr<ipc::VendorContexts> contexts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SharedMemory>> MemorySharing::Create(int device, size_t bytes) {
  auto memory = std::make_unique<MappedMemory>();
  ASSIGN_OR_RETURN(memory->memfd, ipc::CreateSealedMemory("npulink-memory", bytes));
  ASSIGN_OR_RETURN(memory->mapping, ipc::Mapping::OfSealedMemory(memory->memfd.get(), bytes));
  memory->device = device;
  memory->range = {reinterpret_cast<uintptr_t>(memory->mapping.data()), bytes};
  return memory;
}

std::unique_ptr<MemorySharing> SharingFor(const std::string& driver,
                                          const std::vector<DeviceInfo>& of_node, int importer_id) {
  if (driver == ipc::kAscendDriver) return std::make_unique<KeySharing>(of_node, importer_id);
  return std::make_unique<MemorySharing>();
}

}  // namespace npulink::internal
