
#include "driver/ascend/ascend_exporter.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/host/host_exporter.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

// The inference products need a P2P policy for copies between devices.
constexpr int kHugeFirstP2p = 3;

struct KeyedMemory final : SharedMemory {
  KeyedMemory(const VendorAcl& runtime, std::shared_ptr<VendorContexts> own, int id)
      : acl(runtime), contexts(std::move(own)), runtime_device(id) {}

  ~KeyedMemory() override {
    const KeepVendorContext keep(acl);
    if (!contexts->Enter(runtime_device).ok()) return;
    if (!key.empty()) acl.close_key(key.c_str()).IgnoreError();
    if (owned != nullptr) acl.free(owned).IgnoreError();
  }

  const VendorAcl& acl;
  const std::shared_ptr<VendorContexts> contexts;
  const int runtime_device;
  // This is null if the application allocated it.
  void* owned = nullptr;
};

class AscendExporter final : public Exporter {
 public:
  explicit AscendExporter(const ExporterOptions& options)
      : host_(OpenHostExporter(options)),
        physical_ids_(options.physical_ids),
        importer_id_(options.importer_id) {
    if (acl_.ok()) contexts_ = std::make_shared<VendorContexts>(**acl_);
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> Create(int device, size_t bytes) override {
    if (device < 0) return host_->Create(device, bytes);
    constexpr size_t kHuge = base::kHugePageBytes;
    return Share({device, 0, (bytes + kHuge - 1) / kHuge * kHuge});
  }

  absl::StatusOr<std::optional<DeviceRange>> Find(const DeviceRange& range) override {
    if (!acl_.ok()) return std::nullopt;
    const VendorAcl& acl = **acl_;
    const KeepVendorContext keep(acl);
    RETURN_IF_ERROR(Enter(range.device).status());
    void* const start = reinterpret_cast<void*>(range.address);
    VendorAcl::PointerAttributes attributes;
    const absl::Status known = acl.pointer_attributes(start, &attributes);
    DeviceRange found = range;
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
    found = {found.device, reinterpret_cast<uintptr_t>(base), whole};
    if (range.length <= found.address + whole - range.address) return found;
    return absl::InvalidArgumentError(absl::StrCat("the ", range.length, " bytes at 0x",
                                                   absl::Hex(range.address),
                                                   " run past the end of their device memory"));
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> Export(const DeviceRange& memory) override {
    return Share(memory);
  }

  void SetImporter(int importer_id) override { importer_id_ = importer_id; }

  absl::Status Readmit(const SharedMemory& memory) override {
    const KeepVendorContext keep(**acl_);
    RETURN_IF_ERROR(Enter(memory.device).status());
    return Admit(memory);
  }

  std::optional<std::vector<int>> PhysicalIds() const override {
    return acl_.ok() ? std::optional((*acl_)->physical_ids) : std::nullopt;
  }

  absl::Status SelectDevice(int own_id) override {
    return acl_.ok() ? (*acl_)->set_device(own_id) : absl::OkStatus();
  }

  std::optional<int> CurrentDevice() const override {
    int32_t device = 0;
    return acl_.ok() && (*acl_)->get_device(&device).ok() ? std::optional(device) : std::nullopt;
  }

 private:
  absl::StatusOr<int> NodeIdOf(uint32_t runtime_device) const {
    const std::vector<int>& physical_ids = (*acl_)->physical_ids;
    if (runtime_device < physical_ids.size()) {
      for (const auto& [id, physical_id] : physical_ids_) {
        if (physical_id == physical_ids[runtime_device]) return id;
      }
    }
    return absl::InvalidArgumentError(absl::StrCat("the memory is on device ", runtime_device,
                                                   ", which npulinkd does not serve"));
  }

  // Makes our context on the device current, and gives the runtime's id for it.
  absl::StatusOr<int> Enter(int device) const {
    const auto known = physical_ids_.find(device);
    if (known == physical_ids_.end()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no device ", device));
    }
    ASSIGN_OR_RETURN(const int id, (*acl_)->DeviceWith(known->second));
    RETURN_IF_ERROR(contexts_->Enter(id));
    return id;
  }

  // With no address, it allocates the memory too.
  absl::StatusOr<std::unique_ptr<SharedMemory>> Share(const DeviceRange& wanted) const {
    RETURN_IF_ERROR(acl_.status());
    const VendorAcl& acl = **acl_;
    const KeepVendorContext keep(acl);
    ASSIGN_OR_RETURN(const int id, Enter(wanted.device));
    auto memory = std::make_unique<KeyedMemory>(acl, contexts_, id);
    DeviceRange& range = *memory;
    range = wanted;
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
  const std::unique_ptr<Exporter> host_;
  const std::map<int, int> physical_ids_;
  std::atomic<int> importer_id_;
  std::shared_ptr<VendorContexts> contexts_;
};

}  // namespace

std::unique_ptr<Exporter> OpenAscendExporter(const ExporterOptions& options) {
  return std::make_unique<AscendExporter>(options);
}

}  // namespace npulink::driver
