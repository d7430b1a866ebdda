#include "driver/ascend/imports.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/ascend/handle_list.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {

// It undoes as much of an import as has been done.
class Imports::Memory final : public DeviceMemory {
 public:
  Memory(std::shared_ptr<Imports> imports, std::shared_ptr<VendorContexts> contexts, int device)
      : imports_(std::move(imports)), contexts_(std::move(contexts)), device_(device) {}

  ~Memory() override {
    if (port_ != nullptr) port_->Remove(start_);
    base::Lock lock(imports_->mutex_);
    // First, since the runtime may give the address out again.
    if (entered_) imports_->sizes_by_address_.erase(reinterpret_cast<uintptr_t>(start_));
    lock.unlock();
    if (start_ != nullptr && contexts_->Enter(device_).ok()) Close();
    lock.lock();
    imports_->keys_.erase(key_);
  }

  absl::Status Open(const KeyedImport& wanted) {
    // Host copies cannot go through an import on another device than the memory's own.
    RETURN_IF_ERROR(contexts_->Enter(device_));
    const auto mappings = DecodeHandles(wanted.key);
    RETURN_IF_ERROR(mappings ? Map(*mappings, wanted) : OpenKey(wanted));
    RETURN_IF_ERROR(imports_->Enter(start_, wanted.size));
    entered_ = true;
    port_ = imports_->PortOf(contexts_, device_);
    if (port_ != nullptr) port_->Add(start_, wanted.size);
    return absl::OkStatus();
  }

  std::byte* data() const override { return start_; }
  bool addressable() const override { return false; }
  uint64_t shared_bytes() const override { return shared_bytes_; }
  Place place() const { return {device_, contexts_.get(), port_.get()}; }

 private:
  static absl::Status WrongSize(uint64_t size) {
    return absl::InvalidArgumentError(
        absl::StrCat("the memory behind the key does not have ", size, " bytes"));
  }

  absl::Status OpenKey(const KeyedImport& wanted) {
    const std::string& key = wanted.key;
    if (key.empty() || key.size() >= VendorAcl::kKeyBytes || key.find('\0') != std::string::npos) {
      return absl::InvalidArgumentError("device memory needs a key of 1 to 64 bytes");
    }
    {
      const base::Lock lock(imports_->mutex_);
      // The runtime would let the daemon import it again, for whichever client has learnt the key.
      if (!imports_->keys_.insert(key).second)
        return absl::AlreadyExistsError("the memory behind the key is shared already");
    }
    key_ = key;
    const VendorAcl& acl = imports_->acl_;
    void* start = nullptr;
    RETURN_IF_ERROR(acl.import_key(&start, key.c_str(), 0));
    start_ = static_cast<std::byte*>(start);
    void* base = nullptr;
    size_t whole = 0;
    if (acl.address_range(start, &base, &whole).ok() &&
        wanted.size > whole - (start_ - static_cast<std::byte*>(base)))
      return WrongSize(wanted.size);
    return absl::OkStatus();
  }

  absl::Status Map(const std::vector<SharedMapping>& mappings, const KeyedImport& wanted) {
    const VendorAcl& acl = imports_->acl_;
    void* start = nullptr;
    RETURN_IF_ERROR(acl.reserve_address(&start, wanted.size, 0, nullptr, 0));
    start_ = static_cast<std::byte*>(start);
    uint64_t offset = 0;
    for (const auto& [shareable, bytes] : mappings) {
      if (bytes > wanted.size - offset) return WrongSize(wanted.size);
      ASSIGN_OR_RETURN(const Handle handle,
                       imports_->Hold(shareable, contexts_, device_, wanted.user));
      held_.push_back(shareable);
      if (handle.maps > 1) shared_bytes_ += bytes;

      RETURN_IF_ERROR(acl.map(start_ + offset, bytes, 0, handle.imported, 0));
      mapped_.push_back(start_ + offset);
      offset += bytes;
    }
    return offset == wanted.size ? absl::OkStatus() : WrongSize(wanted.size);
  }

  void Close() {
    const VendorAcl& acl = imports_->acl_;
    for (std::byte* mapping : mapped_) acl.unmap(mapping).IgnoreError();
    for (const uint64_t shareable : held_) imports_->Drop(shareable);
    (key_.empty() ? acl.release_address(start_) : acl.close_key(key_.c_str())).IgnoreError();
  }

  const std::shared_ptr<Imports> imports_;
  const std::shared_ptr<VendorContexts> contexts_;
  const int device_;
  // It has a key, or else handles.
  std::string key_;
  std::vector<uint64_t> held_;
  std::vector<std::byte*> mapped_;
  std::byte* start_ = nullptr;
  uint64_t shared_bytes_ = 0;
  bool entered_ = false;
  std::shared_ptr<CardPort> port_;
};

absl::StatusOr<std::unique_ptr<DeviceMemory>> Imports::Open(
    std::shared_ptr<VendorContexts> contexts, const KeyedImport& wanted) {
  if (wanted.size == 0) return absl::InvalidArgumentError("device memory needs a size");
  ASSIGN_OR_RETURN(const int device, acl_.DeviceWith(wanted.physical_id));
  auto memory = std::make_unique<Memory>(shared_from_this(), std::move(contexts), device);
  RETURN_IF_ERROR(memory->Open(wanted));
  return memory;
}

absl::StatusOr<Imports::Handle> Imports::Hold(uint64_t shareable,
                                              const std::shared_ptr<VendorContexts>& contexts,
                                              int device, uint32_t user) {
  const base::Lock lock(handles_mutex_);
  const auto is_stale = [](const auto& entry) {
    return entry.second.maps == 0 && entry.second.session.expired();
  };
  if (handles_.size() > 2 * handles_after_sweep_) {
    std::erase_if(handles_, is_stale);
    handles_after_sweep_ = handles_.size();
  }
  auto& entry = *handles_.try_emplace(shareable).first;
  Handle& handle = entry.second;
  if (!is_stale(entry) && handle.user != user)
    return absl::PermissionDeniedError("the memory behind the key is another user's");
  if (handle.maps == 0) RETURN_IF_ERROR(acl_.import_handle(shareable, device, &handle.imported));
  handle = {handle.imported, handle.maps + 1, user, contexts};
  return handle;
}

void Imports::Drop(uint64_t shareable) {
  const base::Lock lock(handles_mutex_);
  Handle& handle = handles_.at(shareable);
  if (--handle.maps == 0) acl_.free_handle(handle.imported).IgnoreError();
}

std::shared_ptr<CardPort> Imports::PortOf(const std::shared_ptr<VendorContexts>& contexts,
                                          int device) {
  if (card_lane_ == nullptr) return nullptr;
  const base::Lock lock(mutex_);
  if (auto port = ports_[{contexts.get(), device}].lock()) return port;
  std::erase_if(ports_, [](const auto& entry) { return entry.second.expired(); });
  auto port = std::make_shared<CardPort>(card_lane_, contexts, device);
  ports_[{contexts.get(), device}] = port;
  return port;
}

absl::Status Imports::Enter(const std::byte* start, uint64_t size) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  const base::Lock lock(mutex_);
  const auto above = sizes_by_address_.lower_bound(address);
  if ((above != sizes_by_address_.end() && above->first - address < size) ||
      (above != sizes_by_address_.begin() &&
       address - std::prev(above)->first < std::prev(above)->second)) {
    return absl::InvalidArgumentError("the memory behind the key overlaps other shared memory");
  }
  sizes_by_address_.emplace(address, size);
  return absl::OkStatus();
}

Imports::Place Imports::PlaceOf(const DeviceMemory* memory) {
  if (memory == nullptr || memory->addressable()) return {};
  return static_cast<const Memory*>(memory)->place();
}

}  // namespace npulink::driver
