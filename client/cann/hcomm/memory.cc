#include "client/cann/hcomm/memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/registry.h"

namespace npulink::hcomm {
namespace {

constexpr uint32_t kDescriptorMagic = 0x316d706e;  // "npm1"

// What an application carries from HcommMemExport to HcommMemImport. It grants nothing.
struct Descriptor {
  uint32_t magic = kDescriptorMagic;
  int32_t type = 0;
  Range range;
  // Tells apart peers whose addresses are equal.
  EndpointDesc owner{};
};
static_assert(sizeof(Descriptor) == 184, "no padding, and the same between versions");

bool IsMemoryType(int type) { return type == COMM_MEM_TYPE_DEVICE || type == COMM_MEM_TYPE_HOST; }

absl::StatusOr<Descriptor> Decode(absl::string_view bytes) {
  if (bytes.empty()) return absl::InvalidArgumentError("descLen is 0");
  if (bytes.size() != sizeof(Descriptor)) {
    return Refusal(bytes.size() < sizeof(EndpointDesc) ? HCCL_E_INTERNAL : HCCL_E_PARA,
                   absl::StrCat("descLen is ", bytes.size(), ", and HcommMemExport gives ",
                                sizeof(Descriptor), " bytes"));
  }
  Descriptor descriptor;
  std::memcpy(&descriptor, bytes.data(), sizeof(descriptor));
  if (descriptor.magic != kDescriptorMagic || !IsMemoryType(descriptor.type)) {
    return absl::InvalidArgumentError("memDesc is not from npulink's HcommMemExport");
  }
  return descriptor;
}

absl::Status UnknownMemory(HcommMemHandle handle) {
  return absl::NotFoundError(absl::StrCat("0x", absl::Hex(NumberOf(handle)),
                                          " is not memory registered on this endpoint"));
}

}  // namespace

OwnMemory::OwnMemory(Endpoint& endpoint, const EndpointDesc& owner)
    : endpoint_(endpoint), owner_(owner) {}

absl::StatusOr<HcommMemHandle> OwnMemory::Register(const CommMem& memory) {
  const int type = memory.type;
  if (!IsMemoryType(type)) {
    return absl::InvalidArgumentError(absl::StrCat("there is no memory type ", type));
  }
  ASSIGN_OR_RETURN(const RegionId region, endpoint_.RegisterRegion(memory.addr, memory.size));
  const Range range = {NumberOf(memory.addr), memory.size};
  const Descriptor descriptor = {.type = type, .range = range, .owner = owner_};
  HcommMemHandle handle = cann::NewHandle();

  const base::Lock lock(mutex_);
  registrations_[handle] = {
      region, range, {reinterpret_cast<const char*>(&descriptor), sizeof(descriptor)}};
  by_address_.Add(range, static_cast<uint64_t>(region));
  return handle;
}

absl::Status OwnMemory::Unregister(HcommMemHandle handle) {
  base::Lock lock(mutex_);
  const auto entry = registrations_.extract(handle);
  if (entry.empty()) return UnknownMemory(handle);
  by_address_.Remove(entry.mapped().range, static_cast<uint64_t>(entry.mapped().region));
  lock.unlock();
  return endpoint_.UnregisterRegion(entry.mapped().region);
}

absl::Status OwnMemory::UnregisterAll() {
  base::Lock lock(mutex_);
  const auto all = std::exchange(registrations_, {});
  by_address_ = {};
  lock.unlock();
  // A silent daemon is not asked again. Closing the endpoint releases the rest.
  for (const auto& [handle, registration] : all) {
    RETURN_IF_ERROR(endpoint_.UnregisterRegion(registration.region));
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<char>> OwnMemory::Export(HcommMemHandle handle) {
  const base::Lock lock(mutex_);
  const auto found = registrations_.find(handle);
  if (found == registrations_.end()) return UnknownMemory(handle);
  return absl::MakeSpan(found->second.descriptor.data(), found->second.descriptor.size());
}

absl::StatusOr<RegionList> OwnMemory::RegionsOf(absl::Span<const HcommMemHandle> handles) const {
  std::vector<RegionId> regions;
  const base::Lock lock(mutex_);
  for (HcommMemHandle handle : handles) {
    const auto found = registrations_.find(handle);
    if (found == registrations_.end()) return UnknownMemory(handle);
    regions.push_back(found->second.region);
  }
  std::ranges::sort(regions);
  return regions;
}

absl::Status OwnMemory::Check(Range range, const RegionList& regions) const {
  const auto listed = [&](Range, uint64_t region) {
    return !regions || std::ranges::binary_search(*regions, RegionId{region});
  };
  const base::Lock lock(mutex_);
  if (by_address_.Offer(range, listed)) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(
      "the ", range.length, " bytes at local address 0x", absl::Hex(range.address),
      " do not lie within one ", regions ? "of the channel's memHandles" : "registered region"));
}

absl::Status ImportedMemory::Add(absl::string_view descriptor, CommMem& memory) {
  ASSIGN_OR_RETURN(const Descriptor decoded, Decode(descriptor));
  memory = {static_cast<CommMemType>(decoded.type), PointerOf(decoded.range.address),
            decoded.range.length};
  const base::Lock lock(mutex_);
  Counted& counted = by_descriptor_[std::string(descriptor)];
  if (++counted.references > 1) {
    return Refusal(HCCL_E_AGAIN, "the memory was imported already, and has one more reference");
  }
  counted.import = {NumberOf(cann::NewHandle()), decoded.range};
  by_address_.Add(decoded.range, counted.import.id);
  return absl::OkStatus();
}

absl::Status ImportedMemory::Remove(absl::string_view descriptor) {
  RETURN_IF_ERROR(Decode(descriptor).status());
  const base::Lock lock(mutex_);
  const auto found = by_descriptor_.find(std::string(descriptor));
  if (found == by_descriptor_.end()) {
    return absl::NotFoundError("the memory is not imported on this endpoint");
  }
  if (--found->second.references > 0) {
    return Refusal(HCCL_E_AGAIN, "the memory stays imported, with one reference fewer");
  }
  by_address_.Remove(found->second.import.range, found->second.import.id);
  by_descriptor_.erase(found);
  return absl::OkStatus();
}

std::vector<ImportedMemory::Import> ImportedMemory::Holding(Range range) const {
  std::vector<Import> imports;
  const base::Lock lock(mutex_);
  by_address_.Offer(range, [&](Range whole, uint64_t id) {
    imports.push_back({id, whole});
    return false;
  });
  return imports;
}

}  // namespace npulink::hcomm
