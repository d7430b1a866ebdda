// Allocating, mapping and pinning.

#include <algorithm>
#include <cstdlib>

#include "tests/stand_in/books.h"

namespace npulink::stand_in {
namespace {

constexpr int kNormalPagesOnly = 2;
constexpr uint32_t kPinned = 0x10000000;

uint64_t RoundUp(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

// From half a GiB on, the heap is whole GiB, of which only the start is mapped.
std::byte* NewHeap(uint64_t size, uint32_t page) {
  const uint64_t mapped = RoundUp(size, kHugePage);
  std::byte* const start = Reserve(size >= kDeviceBytes / 2 ? kDeviceBytes : mapped);
  TheBooks().blocks[start] = {NewBytes(mapped), Block::Kind::kHeap, CurrentDevice(), start, page};
  return start;
}

// Small allocations share pages, and their heaps stay.
std::byte* CutSmall(uint64_t size, uint32_t page) {
  static auto& rests = *new std::map<std::pair<int, uint32_t>, std::pair<std::byte*, uint64_t>>;
  auto& [next, left] = rests[{CurrentDevice(), page}];
  if (left < size) std::tie(next, left) = std::pair(NewHeap(kHugePage, page), kHugePage);
  left -= size;
  return std::exchange(next, next + size);
}

void Unreference(Physical* physical) {
  if (--physical->references == 0) TheBooks().handles.erase(physical);
}

}  // namespace

extern "C" {

int aclrtMalloc(void** pointer, size_t size, int policy) {
  return InContext([&]() -> int {
    if (size == 0) return Broken(kInvalid, "an allocation has a size");
    if (size > kDeviceBytes) return kNoMemory;
    const uint32_t page = policy == kNormalPagesOnly ? 4096 : kHugePage;
    std::byte* const start =
        size <= kHugePage / 2 ? CutSmall(RoundUp(size, 512), page) : NewHeap(size, page);
    TheBooks().allocations[start] = size;
    *pointer = start;
    return 0;
  });
}

int aclrtFree(void* pointer) {
  return InContext([&] {
    auto* const start = static_cast<std::byte*>(pointer);
    const auto freed = TheBooks().allocations.extract(start);
    if (freed.empty()) return Broken(kInvalid, "only what aclrtMalloc gave can be freed");
    if (freed.mapped() <= kHugePage / 2) return 0;
    const auto killed = std::erase_if(TheBooks().keys, [&](const auto& entry) {
      return entry.second.start >= start && entry.second.start < start + freed.mapped();
    });
    Unreserve(start);
    return killed == 0 ? 0 : Broken(kInvalid, "a key is closed before aclrtFree");
  });
}

int aclrtMallocHost(void** pointer, size_t size) {
  return InContext([&] {
    *pointer = std::aligned_alloc(64, RoundUp(size, 64));
    TheBooks().pinned[static_cast<std::byte*>(*pointer)] = size;
    return 0;
  });
}

int aclrtHostRegisterV2(void* pointer, uint64_t size, uint32_t flags) {
  if (Lacks(__func__)) return kNotSupported;
  return InContext([&] {
    if (flags != kPinned || reinterpret_cast<uintptr_t>(pointer) % 4096 != 0)
      return Broken(kInvalid, "whole pages are pinned");
    TheBooks().pinned[static_cast<std::byte*>(pointer)] = size;
    return 0;
  });
}

int aclrtHostUnregister(void* pointer) {
  return InContext([&] {
    return TheBooks().pinned.erase(static_cast<std::byte*>(pointer)) != 0
               ? 0
               : Broken(kInvalid, "that is no pinned memory");
  });
}

int aclrtFreeHost(void* pointer) {
  const int code = aclrtHostUnregister(pointer);
  if (code == 0) std::free(pointer);
  return code;
}

int aclrtPointerGetAttributes(const void* pointer, uint32_t* id_location_and_page) {
  if (Lacks(__func__)) return kNotSupported;
  return InContext([&] {
    const Block* const block = Place(pointer, 1).block;
    id_location_and_page[1] = block != nullptr ? 1 : 2;
    if (block == nullptr) return 0;
    id_location_and_page[0] = std::ranges::find(Visible(), block->device) - Visible().begin();
    id_location_and_page[2] = block->page;
    return 0;
  });
}

int aclrtMallocPhysical(Physical** handle, size_t size, const uint32_t* properties,
                        uint64_t flags) {
  return InContext([&] {
    const uint32_t device = properties[3];
    if (size == 0 || size % kHugePage != 0 || flags != 0 || properties[4] != 1 ||
        device >= Visible().size()) {
      return Broken(kInvalid, "physical memory is whole pages of a device");
    }
    auto made = std::make_unique<Physical>(Physical{NewBytes(size), Visible()[device]});
    *handle = made.get();
    TheBooks().handles[*handle] = std::move(made);
    return 0;
  });
}

int aclrtFreePhysical(Physical* handle) {
  return InContext([&] {
    const auto maps = std::ranges::count(TheBooks().blocks, handle,
                                         [](const auto& entry) { return entry.second.physical; });
    if (!TheBooks().handles.contains(handle) || handle->references == maps)
      return Broken(kInvalid, "each free balances an allocation, a retain or an import");
    Unreference(handle);
    return 0;
  });
}

int aclrtMemRetainAllocationHandle(void* pointer, Physical** handle) {
  if (Lacks(__func__)) return kNotSupported;
  return InContext([&]() -> int {
    const Block* const block = Place(pointer, 1).block;
    // A caller cannot know what kind of memory it has, other than by asking.
    if (block == nullptr || block->physical == nullptr) return kInvalid;
    if (!TheBooks().blocks.contains(static_cast<std::byte*>(pointer)))
      return Broken(kInvalid, "a retain takes a mapping's base");
    ++(*handle = block->physical)->references;
    return 0;
  });
}

int aclrtReserveMemAddress(void** pointer, size_t size, size_t alignment, void* wanted,
                           uint64_t flags) {
  return InContext([&]() -> int {
    if (size == 0 || alignment != 0 || wanted != nullptr || flags > 1)
      return Broken(kInvalid, "a reservation has only a size");
    if (size > 64 * kDeviceBytes) return kNoMemory;
    *pointer = Reserve(RoundUp(size, kHugePage));
    return 0;
  });
}

int aclrtReleaseMemAddress(void* pointer) {
  return InContext([&] {
    auto* const start = static_cast<std::byte*>(pointer);
    const auto is_mapped = [start](const auto& entry) { return entry.second.reservation == start; };
    if (!TheBooks().reservations.contains(start) ||
        std::ranges::any_of(TheBooks().blocks, is_mapped)) {
      return Broken(kInvalid, "a reservation is released when nothing is mapped in it");
    }
    Unreserve(start);
    return 0;
  });
}

int aclrtMapMem(void* pointer, size_t size, size_t offset, Physical* handle, uint64_t flags) {
  return InContext([&] {
    Books& books = TheBooks();
    auto* const start = static_cast<std::byte*>(pointer);
    const auto room = Holding(books.reservations, start);
    if (!books.handles.contains(handle) || size != handle->bytes.size || offset != 0 ||
        flags != 0 || room == books.reservations.end() ||
        start + size > room->first + room->second || (start - room->first) % kHugePage != 0 ||
        Place(start, 1).block != nullptr) {
      return Broken(kInvalid, "a handle is mapped whole, into free pages of a reservation");
    }
    ++handle->references;
    books.blocks[start] = {
        handle->bytes,  handle->imported ? Block::Kind::kHandleImport : Block::Kind::kMapped,
        handle->device, room->first,
        kHugePage,      handle->device != CurrentDevice(),
        handle};
    return 0;
  });
}

int aclrtUnmapMem(void* pointer) {
  return InContext([&] {
    const auto block = TheBooks().blocks.find(static_cast<std::byte*>(pointer));
    if (block == TheBooks().blocks.end() || block->second.physical == nullptr)
      return Broken(kInvalid, "only a mapping is unmapped");
    if (IsUnderKey(block->first, block->second.bytes.size))
      return Broken(kInvalid, "a key is closed before aclrtUnmapMem");
    Unreference(TheBooks().blocks.extract(block).mapped().physical);
    return 0;
  });
}

}  // extern "C"

}  // namespace npulink::stand_in
