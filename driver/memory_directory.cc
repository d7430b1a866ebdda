#include "driver/memory_directory.h"

#include <algorithm>
#include <utility>

namespace npulink::driver {

bool MemoryDirectory::Lease::Covers(const iovec& span) const {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(span.iov_base) - reinterpret_cast<uintptr_t>(memory->data());
  return offset <= bytes && span.iov_len <= bytes - offset;
}

void MemoryDirectory::Add(const std::shared_ptr<DeviceMemory>& memory, size_t bytes) {
  const std::lock_guard lock(mutex_);
  entries_[memory->data()] = {memory, bytes};
}

void MemoryDirectory::Warm(const std::shared_ptr<DeviceMemory>& memory) {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Registrar>> registrars = registrars_;
  lock.unlock();
  for (const auto& registrar : registrars) Find(*registrar, {memory->data(), 1});
}

void MemoryDirectory::Remove(const DeviceMemory& memory) {
  std::unique_lock lock(mutex_);
  auto removed = entries_.extract(memory.data());
  if (removed.empty()) return;
  std::erase_if(failed_, [&](const auto& failure) { return failure.first == memory.data(); });
  const bool makes_room = std::ranges::any_of(
      removed.mapped().registrations, [](const auto& one) { return one.second.handle != nullptr; });
  // Deregistering is slow.
  lock.unlock();
  removed = {};
  if (!makes_room) return;
  lock.lock();
  for (const auto& [data, registrar] : std::exchange(failed_, {})) {
    entries_.at(data).registrations.erase(registrar);
  }
}

void MemoryDirectory::Attach(std::shared_ptr<Registrar> registrar) {
  const std::lock_guard lock(mutex_);
  registrars_.push_back(std::move(registrar));
}

void MemoryDirectory::Detach(const Registrar& registrar) {
  const std::lock_guard lock(mutex_);
  for (auto& [data, entry] : entries_) entry.registrations.erase(&registrar);
  std::erase_if(failed_, [&](const auto& failure) { return failure.second == &registrar; });
  std::erase_if(registrars_, [&](const auto& one) { return one.get() == &registrar; });
}

std::optional<MemoryDirectory::Lease> MemoryDirectory::Find(Registrar& registrar,
                                                            const iovec& span) {
  // It outlives the lock, since the last holder of a memory calls Remove.
  Lease lease;
  std::unique_lock lock(mutex_);
  const auto next = entries_.upper_bound(static_cast<const std::byte*>(span.iov_base));
  if (next == entries_.begin()) return std::nullopt;
  Entry& entry = std::prev(next)->second;
  lease = {entry.memory.lock(), entry.bytes};
  if (lease.memory == nullptr || !lease.Covers(span)) return std::nullopt;

  if (entry.registrations.try_emplace(&registrar).second) {
    lock.unlock();
    absl::StatusOr<Registration> made = registrar.Register(lease.memory->data(), lease.bytes);
    if (!made.ok() && warn_) warn_(made.status());
    lock.lock();
    // The lease has kept the entry, but the registrar may have been detached.
    if (!entry.registrations.contains(&registrar)) return std::nullopt;
    if (made.ok()) {
      entry.registrations[&registrar] = *std::move(made);
    } else {
      failed_.emplace_back(lease.memory->data(), &registrar);
    }
  }
  const Registration& registration = entry.registrations[&registrar];
  if (registration.handle == nullptr) return std::nullopt;
  lease.local_key = registration.local_key;
  lease.remote_key = registration.remote_key;
  return lease;
}

}  // namespace npulink::driver
