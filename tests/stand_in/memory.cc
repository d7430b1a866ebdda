#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <random>
#include <string>

#include "proto/base/unique_fd.h"
#include "tests/stand_in/stand_in.h"

namespace npulink::stand_in {
namespace {

using base::UniqueFd;

constexpr size_t kKeyBytes = 65;

// An allocation, or an import of part of one.
struct Block {
  UniqueFd bytes;
  uint64_t offset = 0;
  uint64_t size = 0;
  int device = 0;
  bool imported = false;
  bool from_other_device = false;
};

// What a key stands for. It is the content of a memfd of the exporter's, which each importer opens
// through /proc and holds a shared lock on, so that a dead importer counts as closed.
struct Record {
  uint64_t nonce = 0;
  int bytes_fd = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  int device = 0;
  bool for_anyone = false;
  std::array<int32_t, 8> importers{};
};

struct Key {
  UniqueFd record;
  std::byte* block = nullptr;
  bool imported = false;
};

struct Books {
  std::map<std::byte*, Block> blocks;
  std::map<std::string, Key> keys;
  std::set<void*> pinned;
};

Books& TheBooks() {
  static Books& books = *new Books;
  return books;
}

// Null if it is host memory.
struct Pointer {
  explicit Pointer(const void* address) {
    auto* const wanted = static_cast<std::byte*>(const_cast<void*>(address));
    const auto above = TheBooks().blocks.upper_bound(wanted);
    if (above == TheBooks().blocks.begin()) return;
    auto& [start, candidate] = *std::prev(above);
    if (wanted >= start + candidate.size) return;
    block = &candidate;
    base = start;
    within = wanted - start;
  }

  bool Holds(size_t count) const { return block == nullptr || count <= block->size - within; }
  off_t position() const { return static_cast<off_t>(block->offset + within); }
  int Read(void* to, size_t count) const {
    return pread(block->bytes.get(), to, count, position()) == ssize_t(count) ? 0 : kInvalid;
  }
  int Write(const void* from, size_t count) const {
    return pwrite(block->bytes.get(), from, count, position()) == ssize_t(count) ? 0 : kInvalid;
  }

  const Block* block = nullptr;
  std::byte* base = nullptr;
  uint64_t within = 0;
};

std::byte* AddBlock(Block block) {
  auto* const start = static_cast<std::byte*>(
      mmap(nullptr, block.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (start == MAP_FAILED) std::abort();
  TheBooks().blocks.emplace(start, std::move(block));
  return start;
}

void DropBlock(std::byte* start) { munmap(start, TheBooks().blocks.extract(start).mapped().size); }

UniqueFd OpenFileOf(const std::string& process_folder, int fd) {
  return UniqueFd(open((process_folder + std::to_string(fd)).c_str(), O_RDWR | O_CLOEXEC));
}

bool Load(const UniqueFd& file, Record& record) {
  return pread(file.get(), &record, sizeof(record), 0) == sizeof(record);
}

int Store(const UniqueFd& file, const Record& record) {
  return pwrite(file.get(), &record, sizeof(record), 0) == sizeof(record) ? 0 : kNoMemory;
}

bool IsOld() { return secure_getenv("STAND_IN_OLD") != nullptr; }

template <typename Body>
int InContext(Body body) {
  const std::lock_guard lock(TheState().mutex);
  return CurrentDevice() < 0 ? NoContext() : body();
}

}  // namespace

extern "C" {

int aclrtMalloc(void** pointer, size_t size, int /*policy*/) {
  return InContext([&]() -> int {
    if (size == 0) return Broken(kInvalid, "an allocation has a size");
    UniqueFd bytes(memfd_create("stand-in-device", MFD_CLOEXEC));
    if (size > kDeviceBytes || ftruncate(bytes.get(), static_cast<off_t>(size)) != 0) {
      return kNoMemory;
    }
    *pointer = AddBlock({.bytes = std::move(bytes), .size = size, .device = CurrentDevice()});
    return 0;
  });
}

int aclrtFree(void* pointer) {
  return InContext([&] {
    const Pointer at(pointer);
    if (at.block == nullptr || at.within != 0 || at.block->imported) {
      return Broken(kInvalid, "only what aclrtMalloc gave can be freed");
    }
    for (const auto& [name, key] : TheBooks().keys) {
      if (key.block == at.base) return Broken(kInvalid, "a key is closed before aclrtFree");
    }
    DropBlock(at.base);
    return 0;
  });
}

int aclrtMallocHost(void** pointer, size_t size) {
  return InContext([&] {
    TheBooks().pinned.insert(*pointer = std::aligned_alloc(64, (size + 63) / 64 * 64));
    return 0;
  });
}

int aclrtFreeHost(void* pointer) {
  return InContext([&] {
    if (TheBooks().pinned.erase(pointer) == 0) return Broken(kInvalid, "that is no pinned memory");
    std::free(pointer);
    return 0;
  });
}

int aclrtMemcpy(void* to, size_t most, const void* from, size_t count, int kind) {
  return InContext([&] {
    const Pointer destination(to);
    const Pointer source(from);
    if (count > most || !destination.Holds(count) || !source.Holds(count)) {
      return Broken(kInvalid, "a copy stays within its allocations");
    }
    if (kind != (source.block != nullptr ? 2 : 0) + (destination.block != nullptr ? 1 : 0)) {
      return Broken(kInvalid, "a copy's kind matches its pointers");
    }
    if (source.block == nullptr && destination.block == nullptr) {
      std::memcpy(to, from, count);
      return 0;
    }
    if (source.block == nullptr || destination.block == nullptr) {
      if ((source.block != nullptr ? source : destination).block->from_other_device) {
        return Broken(kInvalid, "no host copy goes through an import from another device");
      }
      return source.block != nullptr ? source.Read(to, count) : destination.Write(from, count);
    }
    for (const int device : {source.block->device, destination.block->device}) {
      if (device != CurrentDevice() &&
          !TheState().peer_access.contains({CurrentDevice(), device})) {
        return Broken(kNoPermission, "peer access precedes a copy between devices");
      }
    }
    std::vector<std::byte> bytes(count);
    return source.Read(bytes.data(), count) | destination.Write(bytes.data(), count);
  });
}

int aclrtMemset(void* pointer, size_t most, int32_t value, size_t count) {
  return InContext([&] {
    const Pointer at(pointer);
    if (at.block == nullptr || count > most || !at.Holds(count)) {
      return Broken(kInvalid, "a fill stays within device memory");
    }
    return at.Write(std::string(count, static_cast<char>(value)).data(), count);
  });
}

int aclrtPointerGetAttributes(const void* pointer, uint32_t* id_and_location) {
  if (IsOld()) return kNotSupported;
  return InContext([&] {
    const Block* const block = Pointer(pointer).block;
    id_and_location[1] = block != nullptr ? 1 : 2;
    if (block != nullptr) {
      id_and_location[0] = std::ranges::find(Visible(), block->device) - Visible().begin();
    }
    return 0;
  });
}

int aclrtMemGetAddressRange(void* pointer, void** base, size_t* size) {
  if (IsOld()) return kNotSupported;
  return InContext([&]() -> int {
    const Pointer at(pointer);
    if (at.block == nullptr) return kInvalid;
    *base = at.base;
    *size = at.block->size;
    return 0;
  });
}

int aclrtIpcMemGetExportKey(void* pointer, size_t size, char* key, size_t length, uint64_t flags) {
  return InContext([&]() -> int {
    const Pointer at(pointer);
    // No broken rule: it is the only way to ask an old runtime whose memory this is.
    if (at.block == nullptr) return kInvalid;
    if (size == 0 || flags > 1 || length != kKeyBytes || at.block->imported || !at.Holds(size)) {
      return Broken(kInvalid, "an export takes part of an allocation, and 65 bytes for its key");
    }
    UniqueFd file(memfd_create("stand-in-key", MFD_CLOEXEC));
    const Record record{std::random_device()(),
                        at.block->bytes.get(),
                        at.within,
                        size,
                        at.block->device,
                        flags == 1};
    if (const int code = Store(file, record); code != 0) return code;
    const std::string name = std::to_string(getpid()) + " " + std::to_string(file.get()) + " " +
                             std::to_string(record.nonce);
    key[name.copy(key, length - 1)] = '\0';
    TheBooks().keys[name] = {std::move(file), at.base};
    return 0;
  });
}

int aclrtIpcMemSetImportPid(const char* key, const int32_t* ids, size_t count) {
  return InContext([&] {
    const auto found = TheBooks().keys.find(key);
    Record record;
    if (found == TheBooks().keys.end() || found->second.imported ||
        count > record.importers.size() || !Load(found->second.record, record)) {
      return Broken(kInvalid, "only the exporter sets the white-list");
    }
    std::copy_n(ids, count, record.importers.begin());
    return Store(found->second.record, record);
  });
}

int aclrtIpcMemImportByKey(void** pointer, const char* key, uint64_t flags) {
  return InContext([&] {
    char* rest = nullptr;
    const std::string folder = "/proc/" + std::to_string(std::strtol(key, &rest, 10)) + "/fd/";
    UniqueFd file = OpenFileOf(folder, static_cast<int>(std::strtol(rest, &rest, 10)));
    Record record;
    if (flags > 1 || TheBooks().keys.contains(key) || !Load(file, record) ||
        record.nonce != std::strtoull(rest, nullptr, 10) || flock(file.get(), LOCK_SH) != 0) {
      return Broken(kInvalid, "an import takes another process's open key, once");
    }
    if (!record.for_anyone && std::ranges::count(record.importers, BareTgid()) == 0) {
      return Broken(kNoPermission, "the importer's bare tgid is on the white-list");
    }
    if (flags == 1) TheState().peer_access.emplace(CurrentDevice(), record.device);
    std::byte* const start =
        AddBlock({OpenFileOf(folder, record.bytes_fd), record.offset, record.size, record.device,
                  true, record.device != CurrentDevice()});
    TheBooks().keys[key] = {std::move(file), start, true};
    *pointer = start;
    return 0;
  });
}

int aclrtIpcMemClose(const char* key) {
  return InContext([&] {
    const auto found = TheBooks().keys.find(key);
    if (found == TheBooks().keys.end()) return Broken(kInvalid, "only an open key is closed");
    if (found->second.imported) {
      DropBlock(found->second.block);
    } else if (flock(found->second.record.get(), LOCK_EX | LOCK_NB) != 0) {
      return Broken(kInvalid, "every importer closes before the exporter");
    }
    TheBooks().keys.erase(found);
    return 0;
  });
}

}  // extern "C"
}  // namespace npulink::stand_in
