#include "daemon/memory/devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// Owners of the pager's jobs.
constexpr uint64_t kUnmapping = 0;
constexpr uint64_t kPrefaulting = 1;
constexpr uint64_t kPinning = 2;

constexpr uint64_t kPrefaultStepBytes = 16 << 20;

}  // namespace

Devices::Devices(driver::Device& back_end, const std::vector<config::Item>& items)
    : back_end_(back_end),
      directory_([this](driver::Callback pin) { pager_.Submit(kPinning, std::move(pin)); },
                 [](const absl::Status& why) {
                   Log(Level::kWarning, why.message(),
                       "; until then this memory is copied, which is slower");
                 }) {
  back_end.ListBuffersIn(directory_);
  accounts_[kHostMemory] = {.total_bytes = back_end.Capacity(kHostMemory)};
  for (const config::Item& item : items) {
    accounts_[item.item_id] = {item.device_id, back_end.Capacity(item.device_id)};
  }
}

void Devices::Limit(std::optional<uint64_t> bytes) {
  const base::Lock lock(mutex_);
  for (auto& [id, account] : accounts_) {
    if (id == kHostMemory) continue;
    const uint64_t capacity = back_end_.Capacity(account.physical_id);
    // Devices that draw on one pool have no size of their own.
    account.total_bytes = back_end_.SharedCapacity() ? bytes.value_or(capacity)
                                                     : std::min(bytes.value_or(capacity), capacity);
  }
}

std::shared_ptr<driver::Device> Devices::NewView() const {
  std::shared_ptr<driver::Device> view = back_end_.Isolate();
  return view != nullptr ? view : std::shared_ptr<driver::Device>(view, &back_end_);
}

absl::Status Devices::Check(int device) const {
  if (device != kHostMemory && accounts_.contains(device)) return absl::OkStatus();
  std::string known;
  for (const auto& [id, account] : accounts_) {
    if (id != kHostMemory) absl::StrAppend(&known, known.empty() ? "" : ", ", id);
  }
  return absl::InvalidArgumentError(absl::StrCat("this node has no device ", device,
                                                 "; it has: ", known.empty() ? "none" : known));
}

std::vector<Devices::Usage> Devices::List() const {
  const base::Lock lock(mutex_);
  std::vector<Usage> list;
  for (const auto& [id, account] : accounts_) {
    if (id == kHostMemory) continue;
    list.push_back(
        {id, account.physical_id, account.total_bytes, account.used_bytes, FreeBytes(account)});
  }
  return list;
}

uint64_t Devices::FreeBytes(const Account& account) const {
  return std::min(account.total_bytes - std::min(account.used_bytes, account.total_bytes),
                  back_end_.SharedCapacity().value_or(UINT64_MAX) - used_bytes_);
}

absl::Status Devices::Charge(int device, uint64_t size) {
  const base::Lock lock(mutex_);
  Account& account = accounts_.at(device);
  if (const uint64_t free = FreeBytes(account); size > free) {
    return absl::ResourceExhaustedError(
        absl::StrCat(device == kHostMemory ? "host memory" : absl::StrCat("device ", device),
                     " has ", free, " of its ", account.total_bytes, " bytes free, and ", size,
                     " were asked for; `npulink status` shows root who holds the rest"));
  }
  account.used_bytes += size;
  used_bytes_ += size;
  return absl::OkStatus();
}

void Devices::Refund(int device, uint64_t size) {
  const base::Lock lock(mutex_);
  accounts_.at(device).used_bytes -= size;
  used_bytes_ -= size;
}

absl::StatusOr<std::shared_ptr<driver::DeviceMemory>> Devices::Import(int device,
                                                                      base::UniqueFd descriptor,
                                                                      uint64_t size) {
  if (device != kHostMemory) RETURN_IF_ERROR(Check(device));
  RETURN_IF_ERROR(Charge(device, size));
  auto memory = back_end_.Import(accounts_.at(device).physical_id, std::move(descriptor), size);
  if (!memory.ok()) {
    Refund(device, size);
    return memory.status();
  }
  std::shared_ptr<driver::DeviceMemory> shared(
      memory->release(), [this, device, size](driver::DeviceMemory* unused) {
        Refund(device, size);
        pager_.Submit(kUnmapping, [this, owned = std::unique_ptr<driver::DeviceMemory>(unused)] {
          directory_.Remove(*owned);
        });
      });
  directory_.Add(shared, size);
  return shared;
}

absl::StatusOr<std::shared_ptr<driver::DeviceMemory>> Devices::ImportByKey(
    driver::DeviceContext& context, int device, const std::string& key, uint64_t size,
    uint32_t user) {
  RETURN_IF_ERROR(Check(device));
  ASSIGN_OR_RETURN(auto memory,
                   context.ImportByKey({accounts_.at(device).physical_id, key, size, user}));
  const uint64_t charged = size - memory->shared_bytes();
  RETURN_IF_ERROR(Charge(device, charged));
  return std::shared_ptr<driver::DeviceMemory>(
      memory.release(), [this, device, charged](driver::DeviceMemory* unused) {
        delete unused;
        Refund(device, charged);
      });
}

void Devices::Prefault(const std::shared_ptr<const Region>& region) {
  if (region->segment == nullptr || region->opaque) return;
  for (uint64_t offset = 0; offset < region->length; offset += kPrefaultStepBytes) {
    pager_.Submit(kPrefaulting, [weak = std::weak_ptr(region), offset] {
      const std::shared_ptr<const Region> held = weak.lock();
      if (held == nullptr) return;
      held->segment->Prefault(held->data + offset,
                              std::min(kPrefaultStepBytes, held->length - offset));
    });
  }
  pager_.Submit(kPrefaulting, [this, weak = std::weak_ptr(region->segment)] {
    if (const auto held = weak.lock()) directory_.Warm(*held);
  });
}

}  // namespace npulink::daemon
