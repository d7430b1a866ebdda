
#include "driver/ascend/ascend_exporter.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/ascend/handle_list.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/host/host_exporter.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

// The inference products need a P2P policy for copies between devices.
constexpr int kHugeFirstP2p = 3;
constexpr uint64_t kSmallDevicePageBytes = 4096;

DeviceRange PagesOf(const DeviceRange& range, uint64_t page) {
  const uint64_t first = range.address / page * page;
  return {range.device, first, (range.address + range.length - first + page - 1) / page * page};
}

// The runtime exports a mapping once in its life, and forgets what it gave.
absl::StatusOr<uint64_t> ShareableHandleOf(const VendorAcl& acl, void* mapping, void* handle) {
  static auto& mutex = *new base::Mutex;
  static auto& exported = *new std::map<void*, std::pair<void*, uint64_t>>;
  const base::Lock lock(mutex);
  // The runtime is asked first, since a new mapping may have an old one's address and handle.
  uint64_t shareable = 0;
  absl::Status refusal = acl.export_handle(handle, 0, 0, &shareable);
  if (refusal.ok()) exported[mapping] = {handle, shareable};
  const auto known = exported.find(mapping);
  if (known != exported.end() && known->second.first == handle) return known->second.second;
  return refusal;
}

// Its methods need its device's context to be current.
class ExportedMemory final : public SharedMemory {
 public:
  ExportedMemory(const VendorAcl& acl, std::shared_ptr<VendorContexts> contexts, int runtime_device,
                 const DeviceRange& range)
      : acl_(acl), contexts_(std::move(contexts)), runtime_device_(runtime_device) {
    static_cast<DeviceRange&>(*this) = range;
  }

  ~ExportedMemory() override {
    const KeepVendorContext keep(acl_);
    if (!contexts_->Enter(runtime_device_).ok()) return;
    for (void* handle : retained_) acl_.free_handle(handle).IgnoreError();
    if (!key.empty() && retained_.empty()) acl_.close_key(key.c_str()).IgnoreError();
    if (owned_ != nullptr) acl_.free(owned_).IgnoreError();
  }

  absl::Status Allocate() {
    RETURN_IF_ERROR(acl_.allocate(&owned_, length, kHugeFirstP2p));
    address = reinterpret_cast<uintptr_t>(owned_);
    return absl::OkStatus();
  }

  absl::Status ExportByKey() {
    std::array<char, VendorAcl::kKeyBytes + 1> text{};
    RETURN_IF_ERROR(acl_.export_key(reinterpret_cast<void*>(address), length, text.data(),
                                    VendorAcl::kKeyBytes, 0));
    key = text.data();
    return absl::OkStatus();
  }

  // The range grows to whole mappings.
  absl::Status ExportByHandles() {
    std::vector<SharedMapping> mappings;
    const uint64_t end = address + length;
    uint64_t next = address;
    while (next < end) {
      void* mapping = nullptr;
      size_t bytes = 0;
      RETURN_IF_ERROR(acl_.address_range(reinterpret_cast<void*>(next), &mapping, &bytes));
      void* handle = nullptr;
      RETURN_IF_ERROR(acl_.retain_handle(mapping, &handle));
      retained_.push_back(handle);
      ASSIGN_OR_RETURN(const uint64_t shareable, ShareableHandleOf(acl_, mapping, handle));
      if (mappings.empty()) address = reinterpret_cast<uintptr_t>(mapping);
      mappings.push_back({shareable, bytes});
      next = reinterpret_cast<uintptr_t>(mapping) + bytes;
    }
    length = next - address;
    key = EncodeHandles(mappings);
    return absl::OkStatus();
  }

 private:
  const VendorAcl& acl_;
  const std::shared_ptr<VendorContexts> contexts_;
  const int runtime_device_;
  // This is null if the application allocated it.
  void* owned_ = nullptr;
  std::vector<void*> retained_;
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
    RETURN_IF_ERROR(acl_.status());
    const KeepVendorContext keep(**acl_);
    ASSIGN_OR_RETURN(auto memory, Begin(PagesOf({device, 0, bytes}, base::kHugePageBytes)));
    RETURN_IF_ERROR(memory->Allocate());
    RETURN_IF_ERROR(memory->ExportByKey());
    RETURN_IF_ERROR(Admit(*memory));
    return memory;
  }

  // The runtime's own range for an address is of no use here. It is one mapping of many, or a heap
  // that is larger than what is mapped.
  absl::StatusOr<std::optional<DeviceRange>> Find(const DeviceRange& range) override {
    if (!acl_.ok() && VendorAcl::LoadedByApplication()) {
      return absl::FailedPreconditionError(
          absl::StrCat("npulink cannot use this process's ACL runtime: ", acl_.status().message()));
    }
    if (!acl_.ok()) return std::nullopt;
    const VendorAcl& acl = **acl_;
    const KeepVendorContext keep(acl);
    RETURN_IF_ERROR(Enter(range.device).status());
    VendorAcl::PointerAttributes attributes;
    const absl::Status known =
        acl.pointer_attributes(reinterpret_cast<void*>(range.address), &attributes);
    if (absl::IsUnimplemented(known)) return FindByExporting(range);
    if (!known.ok() || attributes.location != VendorAcl::PointerAttributes::kOnDevice)
      return std::nullopt;
    DeviceRange pages =
        PagesOf(range, std::max<uint64_t>(attributes.page_bytes, kSmallDevicePageBytes));
    ASSIGN_OR_RETURN(pages.device, NodeIdOf(attributes.device));
    return pages;
  }

  absl::StatusOr<std::unique_ptr<SharedMemory>> Export(const DeviceRange& pages) override {
    const KeepVendorContext keep(**acl_);
    ASSIGN_OR_RETURN(auto memory, Begin(pages));
    const absl::Status by_key = memory->ExportByKey();
    if (const absl::Status by_handles = by_key.ok() ? by_key : memory->ExportByHandles();
        !by_handles.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot share the ", pages.length, " bytes of device memory at 0x",
                       absl::Hex(pages.address),
                       "; they must all be allocated, and with torch_npu you may need "
                       "PYTORCH_NPU_ALLOC_CONF=expandable_segments:False. By key: ",
                       by_key.message(), ". By handles: ", by_handles.message()));
    }
    RETURN_IF_ERROR(Admit(*memory));
    return memory;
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

  absl::StatusOr<std::unique_ptr<ExportedMemory>> Begin(const DeviceRange& range) const {
    ASSIGN_OR_RETURN(const int id, Enter(range.device));
    return std::make_unique<ExportedMemory>(**acl_, contexts_, id, range);
  }

  // Some drivers cannot say whose a pointer is, but only device memory can be exported.
  absl::StatusOr<std::optional<DeviceRange>> FindByExporting(const DeviceRange& range) const {
    for (const uint64_t page : {kSmallDevicePageBytes, uint64_t{base::kHugePageBytes}}) {
      ASSIGN_OR_RETURN(const auto memory, Begin(PagesOf(range, page)));
      if (memory->ExportByKey().ok()) return PagesOf(range, page);
    }
    return std::nullopt;
  }

  absl::Status Admit(const SharedMemory& memory) const {
    int32_t importer = importer_id_;
    const auto mappings = DecodeHandles(memory.key);
    if (!mappings) return (*acl_)->allow_importers(memory.key.c_str(), &importer, 1);
    for (const SharedMapping& mapping : *mappings) {
      RETURN_IF_ERROR((*acl_)->allow_handle_importers(mapping.handle, &importer, 1));
    }
    return absl::OkStatus();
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
