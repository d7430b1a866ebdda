#include "tests/stand_in/books.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace npulink::stand_in {

bool Extent::IsLive() const {
  struct flock lock {
    .l_type = F_RDLCK
  };
  return key == nullptr || (fcntl(key->get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
}

Books& TheBooks() {
  static Books& books = *new Books;
  return books;
}

std::map<std::byte*, uint64_t>::iterator Holding(std::map<std::byte*, uint64_t>& ranges,
                                                 const void* address) {
  auto* const wanted = static_cast<std::byte*>(const_cast<void*>(address));
  const auto above = ranges.upper_bound(wanted);
  if (above == ranges.begin() || wanted >= std::prev(above)->first + std::prev(above)->second)
    return ranges.end();
  return std::prev(above);
}

Place::Place(const void* address, uint64_t size) {
  Books& books = TheBooks();
  const auto reservation = Holding(books.reservations, address);
  if (reservation == books.reservations.end()) return;
  auto* next = static_cast<std::byte*>(const_cast<void*>(address));
  for (const std::byte* const end = next + size; next < end && whole;) {
    const auto above = books.blocks.upper_bound(next);
    whole = above != books.blocks.begin();
    if (!whole) return;
    const auto& [start, found] = *std::prev(above);
    const uint64_t within = next - start;
    whole = within < found.bytes.size && found.reservation == reservation->first;
    if (!whole) return;
    if (block == nullptr) block = &found;
    Extent& extent = extents.emplace_back(found.bytes);
    extent.offset += within;
    extent.size = std::min<uint64_t>(extent.size - within, end - next);
    next += extent.size;
  }
}

Extent NewBytes(uint64_t size) {
  auto file = std::make_shared<base::UniqueFd>(memfd_create("stand-in-device", MFD_CLOEXEC));
  if (ftruncate(file->get(), static_cast<off_t>(size)) != 0) std::abort();
  return {file, 0, size};
}

File OpenFileOf(int process, int fd) {
  const std::string path = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(fd);
  auto file = std::make_shared<base::UniqueFd>(open(path.c_str(), O_RDWR | O_CLOEXEC));
  return file->valid() ? file : nullptr;
}

std::byte* Reserve(uint64_t size) {
  void* const room = mmap(nullptr, size + kHugePage, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) std::abort();
  const uint64_t lead = -reinterpret_cast<uintptr_t>(room) % kHugePage;
  std::byte* const start = static_cast<std::byte*>(room) + lead;
  munmap(room, lead);
  munmap(start + size, kHugePage - lead);
  TheBooks().reservations[start] = size;
  return start;
}

void Unreserve(std::byte* start) {
  Books& books = TheBooks();
  const uint64_t size = books.reservations.extract(start).mapped();
  books.blocks.erase(books.blocks.lower_bound(start), books.blocks.lower_bound(start + size));
  munmap(start, size);
}

bool IsUnderKey(const std::byte* start, uint64_t size) {
  return std::ranges::any_of(TheBooks().keys, [&](const auto& entry) {
    const Key& key = entry.second;
    return !key.imported && key.start < start + size && start < key.start + key.size;
  });
}

int FindRange(void* pointer, void** base, size_t* size) {
  Books& books = TheBooks();
  const Block* const block = Place(pointer, 1).block;
  if (block == nullptr) return kInvalid;
  std::pair<std::byte*, uint64_t> range = *Holding(books.reservations, pointer);
  if (block->physical != nullptr) {
    range = {std::prev(books.blocks.upper_bound(static_cast<std::byte*>(pointer)))->first,
             block->bytes.size};
  } else if (const auto own = Holding(books.allocations, pointer);
             own != books.allocations.end() && range.second < kDeviceBytes) {
    range = *own;
  }
  *base = range.first;
  *size = range.second;
  return 0;
}

bool Load(const Extents& from, std::byte* to) {
  return std::ranges::all_of(from, [&](const Extent& one) {
    return one.IsLive() && pread(one.file->get(), std::exchange(to, to + one.size), one.size,
                                 static_cast<off_t>(one.offset)) == static_cast<ssize_t>(one.size);
  });
}

bool Store(const std::byte* from, const Extents& to) {
  return std::ranges::all_of(to, [&](const Extent& one) {
    return one.IsLive() && pwrite(one.file->get(), std::exchange(from, from + one.size), one.size,
                                  static_cast<off_t>(one.offset)) == static_cast<ssize_t>(one.size);
  });
}

}  // namespace npulink::stand_in
