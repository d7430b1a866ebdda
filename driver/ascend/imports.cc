#include "driver/ascend/imports.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {

// It undoes as much of an import as has been done.
class Imports::Memory final : public DeviceMemory {
 public:
  Memory(std::shared_ptr<Imports> imports, std::shared_ptr<VendorContexts> contexts, int device,
         std::string key)
      : imports_(std::move(imports)),
        contexts_(std::move(contexts)),
        device_(device),
        key_(std::move(key)) {}

  ~Memory() override {
    base::Lock lock(imports_->mutex_);
    // First, since the runtime may give the address out again.
    if (entered_) imports_->sizes_by_address_.erase(reinterpret_cast<uintptr_t>(start_));
    lock.unlock();
    if (start_ != nullptr && contexts_->Enter(device_).ok()) {
      imports_->acl_.close_key(key_.c_str()).IgnoreError();
    }
    lock.lock();
    imports_->keys_.erase(key_);
  }

  absl::Status Open(uint64_t size) {
    const VendorAcl& acl = imports_->acl_;
    // The copy runs on the memory's own device, since host copies cannot go through another's
    // pointer.
    RETURN_IF_ERROR(contexts_->Enter(device_));
    void* start = nullptr;
    RETURN_IF_ERROR(acl.import_key(&start, key_.c_str(), 0));
    start_ = static_cast<std::byte*>(start);
    void* base = nullptr;
    size_t whole = 0;
    if (acl.address_range(start, &base, &whole).ok() &&
        size > whole - (start_ - static_cast<std::byte*>(base))) {
      return absl::InvalidArgumentError(
          absl::StrCat("the memory behind the key has fewer than ", size, " bytes"));
    }
    RETURN_IF_ERROR(imports_->Enter(start_, size));
    entered_ = true;
    return absl::OkStatus();
  }

  std::byte* data() const override { return start_; }
  bool addressable() const override { return false; }
  Place place() const { return {device_, contexts_.get()}; }

 private:
  const std::shared_ptr<Imports> imports_;
  const std::shared_ptr<VendorContexts> contexts_;
  const int device_;
  const std::string key_;
  std::byte* start_ = nullptr;
  bool entered_ = false;
};

absl::StatusOr<std::unique_ptr<DeviceMemory>> Imports::Open(
    std::shared_ptr<VendorContexts> contexts, int device, const std::string& key, uint64_t size) {
  if (size == 0 || key.empty() || key.size() >= VendorAcl::kKeyBytes ||
      key.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("device memory needs a size, and a key of 1 to 64 bytes");
  }
  {
    const base::Lock lock(mutex_);
    // The runtime would let the daemon import it again, for whichever client has learnt the key.
    if (!keys_.insert(key).second) {
      return absl::AlreadyExistsError("the memory behind the key is shared already");
    }
  }
  auto memory = std::make_unique<Memory>(shared_from_this(), std::move(contexts), device, key);
  RETURN_IF_ERROR(memory->Open(size));
  return memory;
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
