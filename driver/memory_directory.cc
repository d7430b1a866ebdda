#include "driver/memory_directory.h"

#include <algorithm>
#include <utility>

namespace npulink::driver {

void MemoryDirectory::Add(const std::shared_ptr<DeviceMemory>& memory, size_t bytes, Use use) {
  base::Lock lock(mutex_);
  entries_[memory.get()] = {memory, bytes};
  lock.unlock();
  if (use == Use::kSurely) Warm(*memory);
}

void MemoryDirectory::Warm(const DeviceMemory& memory) {
  base::Lock lock(mutex_);
  entries_.at(&memory).use = Use::kSurely;
  const std::vector<std::shared_ptr<Registrar>> registrars = registrars_;
  lock.unlock();
  for (const auto& registrar : registrars) Request(*registrar, &memory);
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
  base::Lock lock(mutex_);
  const Registrar& added = *registrars_.emplace_back(std::move(registrar));
  std::vector<const DeviceMemory*> used;
  for (const auto& [memory, entry] : entries_) {
    if (entry.use == Use::kSurely) used.push_back(memory);
  }
  lock.unlock();
  for (const DeviceMemory* memory : used) Request(added, memory);
}

void MemoryDirectory::Detach(const Registrar& registrar) {
  const base::Lock lock(mutex_);
  for (auto& [data, entry] : entries_) entry.registrations.erase(&registrar);
  std::erase_if(failed_, [&](const auto& failure) { return failure.second == &registrar; });
  std::erase_if(registrars_, [&](const auto& one) { return one.get() == &registrar; });
}

std::optional<MemoryDirectory::Lease> MemoryDirectory::Find(Registrar& registrar,
                                                            const DeviceMemory* memory) {
  base::Lock lock(mutex_);
  const auto entry = entries_.find(memory);
  if (entry == entries_.end()) return std::nullopt;
  if (!entry->second.registrations.contains(&registrar)) {
    lock.unlock();
    Request(registrar, memory);
    lock.lock();
  }
  // The caller's window has kept the entry.
  const auto found = entry->second.registrations.find(&registrar);
  if (found == entry->second.registrations.end() || found->second.handle == nullptr)
    return std::nullopt;
  return Lease{entry->second.memory.lock(), found->second.local_key, found->second.remote_key};
}

std::shared_ptr<MemoryDirectory::Registrar> MemoryDirectory::Attached(
    const Registrar* registrar) const {
  const auto found = std::ranges::find(registrars_, registrar, &std::shared_ptr<Registrar>::get);
  return found == registrars_.end() ? nullptr : *found;
}

void MemoryDirectory::Request(const Registrar& registrar, const DeviceMemory* memory) {
  base::Lock lock(mutex_);
  const auto entry = entries_.find(memory);
  if (entry == entries_.end() || Attached(&registrar) == nullptr ||
      !entry->second.registrations.try_emplace(&registrar).second)
    return;
  // The wait for its turn must not keep the memory.
  const std::weak_ptr<DeviceMemory> weak = entry->second.memory;
  lock.unlock();
  background_([this, &registrar, weak] {
    if (const auto held = weak.lock()) Register(&registrar, held.get());
  });
}

void MemoryDirectory::Register(const Registrar* wanted, const DeviceMemory* memory) {
  base::Lock lock(mutex_);
  const std::shared_ptr<Registrar> registrar = Attached(wanted);
  if (registrar == nullptr) return;
  Entry& entry = entries_.at(memory);
  lock.unlock();
  absl::StatusOr<Registration> made = registrar->Register(memory->data(), entry.bytes);
  if (!made.ok()) warn_(made.status());
  lock.lock();
  // The registrar may have been detached meanwhile.
  if (!entry.registrations.contains(wanted)) return;
  if (made.ok()) {
    entry.registrations[wanted] = *std::move(made);
  } else {
    failed_.emplace_back(memory, wanted);
  }
}

}  // namespace npulink::driver
