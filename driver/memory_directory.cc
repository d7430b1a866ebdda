#include "driver/memory_directory.h"

#include <algorithm>
#include <utility>

namespace npulink::driver {

void MemoryDirectory::Add(const std::shared_ptr<DeviceMemory>& memory, size_t bytes) {
  const base::Lock lock(mutex_);
  entries_[memory.get()] = {memory, bytes};
}

void MemoryDirectory::Warm(const std::shared_ptr<DeviceMemory>& memory) {
  base::Lock lock(mutex_);
  const std::vector<std::shared_ptr<Registrar>> registrars = registrars_;
  lock.unlock();
  for (const auto& registrar : registrars) Find(*registrar, memory.get());
}

void MemoryDirectory::Remove(const DeviceMemory& memory) {
  base::Lock lock(mutex_);
  auto removed = entries_.extract(&memory);
  if (removed.empty()) return;
  std::erase_if(failed_, [&](const auto& failure) { return failure.first == &memory; });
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
  const base::Lock lock(mutex_);
  registrars_.push_back(std::move(registrar));
}

void MemoryDirectory::Detach(const Registrar& registrar) {
  const base::Lock lock(mutex_);
  for (auto& [data, entry] : entries_) entry.registrations.erase(&registrar);
  std::erase_if(failed_, [&](const auto& failure) { return failure.second == &registrar; });
  std::erase_if(registrars_, [&](const auto& one) { return one.get() == &registrar; });
}

std::optional<MemoryDirectory::Lease> MemoryDirectory::Find(Registrar& registrar,
                                                            const DeviceMemory* memory) {
  // It outlives the lock, since the last holder of a memory calls Remove.
  Lease lease;
  base::Lock lock(mutex_);
  const auto found = entries_.find(memory);
  if (found == entries_.end()) return std::nullopt;
  Entry& entry = found->second;
  lease.memory = entry.memory.lock();
  if (lease.memory == nullptr) return std::nullopt;

  if (entry.registrations.try_emplace(&registrar).second) {
    lock.unlock();
    absl::StatusOr<Registration> made = registrar.Register(memory->data(), entry.bytes);
    if (!made.ok() && warn_) warn_(made.status());
    lock.lock();
    // The lease has kept the entry, but the registrar may have been detached.
    if (!entry.registrations.contains(&registrar)) return std::nullopt;
    if (made.ok()) {
      entry.registrations[&registrar] = *std::move(made);
    } else {
      failed_.emplace_back(memory, &registrar);
    }
  }
  const Registration& registration = entry.registrations[&registrar];
  if (registration.handle == nullptr) return std::nullopt;
  lease.local_key = registration.local_key;
  lease.remote_key = registration.remote_key;
  return lease;
}

}  // namespace npulink::driver
