// IPC keys and shareable handles.
//
// A refusal that a caller can learn of only by asking is not reported as a broken rule.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <sstream>

#include "tests/stand_in/books.h"

namespace npulink::stand_in {
namespace {

constexpr size_t kKeyBytes = 65;

// This is what a key or a handle stands for. It lies in a file of the owner's, which importers open
// through /proc. The owner holds a record lock on it, and importers of a key a shared flock, so
// that a dead process counts as gone.
struct Record {
  struct Part {
    int fd = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  uint16_t nonce = 0;
  int device = 0;
  bool for_anyone = false;
  std::array<int32_t, 8> importers{};
  size_t count = 0;
  std::array<Part, 512> parts{};
};

bool Read(int file, Record& record) {
  return pread(file, &record, sizeof(record), 0) == sizeof(record);
}

int Write(int file, const Record& record) {
  return pwrite(file, &record, sizeof(record), 0) == sizeof(record) ? 0 : kNoMemory;
}

// Gives the record's name, which has the process, the descriptor and the nonce.
uint64_t Publish(const Extents& extents, int device, bool for_anyone, base::UniqueFd& file) {
  Record record{static_cast<uint16_t>(std::random_device()()), device, for_anyone};
  for (const Extent& one : extents)
    record.parts.at(record.count++) = {one.file->get(), one.offset, one.size};
  file = std::move(*NewBytes(0).file);
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (Write(file.get(), record) != 0 || fcntl(file.get(), F_OFD_SETLK, &lock) != 0) std::abort();
  return uint64_t{static_cast<uint32_t>(getpid())} << 32 | static_cast<uint64_t>(file.get()) << 16 |
         record.nonce;
}

int Admit(int file, const int32_t* ids, size_t count) {
  Record record;
  const auto runs = [](int32_t id) {
    return kill(id - BareTgid() + getpid(), 0) == 0 || errno == EPERM;
  };
  if (count > record.importers.size() || !std::all_of(ids, ids + count, runs) ||
      !Read(file, record)) {
    return Broken(kInvalid, "only running processes are admitted");
  }
  std::copy_n(ids, count, record.importers.begin());
  return Write(file, record);
}

struct Opened {
  int Open(uint64_t name) {
    const auto owner = static_cast<int>(name >> 32);
    if (owner == getpid()) return Broken(kInvalid, "no process imports its own memory");
    file = OpenFileOf(owner, static_cast<uint16_t>(name >> 16));
    if (file == nullptr || !Read(file->get(), record) ||
        record.nonce != static_cast<uint16_t>(name))
      return kInvalid;
    if (!record.for_anyone && std::ranges::count(record.importers, BareTgid()) == 0) {
      return Broken(kNoPermission, "the importer's bare tgid is on the white-list");
    }
    for (size_t i = 0; i < record.count; ++i) {
      const auto& [fd, offset, size] = record.parts[i];
      if (extents.emplace_back(Extent{OpenFileOf(owner, fd), offset, size}).file == nullptr)
        return kInvalid;
    }
    return 0;
  }

  File file;
  Record record;
  Extents extents;
};

}  // namespace

extern "C" {

int aclrtIpcMemGetExportKey(void* pointer, size_t size, char* key, size_t length, uint64_t flags) {
  return InContext([&]() -> int {
    const Place place(pointer, size);
    const Block* const block = place.block;
    if (size == 0 || flags > 1 || length != kKeyBytes)
      return Broken(kInvalid, "an export has a size, and 65 bytes for its key");
    if (block == nullptr || !place.whole || reinterpret_cast<uintptr_t>(pointer) % block->page != 0)
      return kInvalid;
    if (block->imported()) return Broken(kInvalid, "an import is not exported again");
    if (block->physical != nullptr && (Is950() || block->physical->shareable != 0)) return kInvalid;
    const auto file = std::make_shared<base::UniqueFd>();
    const std::string name =
        std::to_string(Publish(place.extents, block->device, flags == 1, *file));
    key[name.copy(key, length - 1)] = '\0';
    TheBooks().keys[name] = {file, static_cast<std::byte*>(pointer), size};
    return 0;
  });
}

int aclrtIpcMemSetImportPid(const char* key, const int32_t* ids, size_t count) {
  return InContext([&] {
    const auto found = TheBooks().keys.find(key);
    if (found == TheBooks().keys.end() || found->second.imported)
      return Broken(kInvalid, "only the exporter sets the white-list");
    return Admit(found->second.record->get(), ids, count);
  });
}

int aclrtIpcMemImportByKey(void** pointer, const char* key, uint64_t flags) {
  return InContext([&] {
    if (flags > 1 || TheBooks().keys.contains(key))
      return Broken(kInvalid, "a process holds one import of a key");
    Opened opened;
    if (const int code = opened.Open(std::strtoull(key, nullptr, 10))) return code;
    flock(opened.file->get(), LOCK_SH);
    const int device = opened.record.device;
    if (flags == 1) TheState().peer_access.emplace(CurrentDevice(), device);
    uint64_t size = 0;
    for (const Extent& extent : opened.extents) size += extent.size;
    std::byte* const start = Reserve(size);
    std::byte* next = start;
    for (Extent& extent : opened.extents) {
      extent.key = opened.file;
      TheBooks().blocks[next] = {extent,    Block::Kind::kKeyImport,  device, start,
                                 kHugePage, device != CurrentDevice()};
      next += extent.size;
    }
    TheBooks().keys[key] = {opened.file, start, size, true};
    *pointer = start;
    return 0;
  });
}

int aclrtIpcMemClose(const char* key) {
  return InContext([&] {
    const auto closed = TheBooks().keys.extract(key);
    if (closed.empty()) return Broken(kInvalid, "only an open key is closed");
    if (closed.mapped().imported) {
      Unreserve(closed.mapped().start);
    } else if (flock(closed.mapped().record->get(), LOCK_EX | LOCK_NB) != 0) {
      return Broken(kInvalid, "every importer closes before the exporter");
    }
    return 0;
  });
}

int aclrtMemExportToShareableHandle(Physical* handle, int type, uint64_t flags,
                                    uint64_t* shareable) {
  return InContext([&]() -> int {
    if (!TheBooks().handles.contains(handle) || handle->imported || type != 0 || flags > 1)
      return Broken(kInvalid, "only an own handle is exported");
    if (handle->shareable != 0) return kInvalid;
    *shareable = handle->shareable =
        Publish({handle->bytes}, handle->device, flags == 1, handle->record);
    return 0;
  });
}

int aclrtMemSetPidToShareableHandle(uint64_t shareable, const int32_t* ids, size_t count) {
  return InContext([&] {
    for (const auto& [unused, handle] : TheBooks().handles) {
      if (handle->shareable == shareable) return Admit(handle->record.get(), ids, count);
    }
    return Broken(kInvalid, "only the exporter sets the white-list");
  });
}

int aclrtMemImportFromShareableHandle(uint64_t shareable, int32_t /*device*/, Physical** handle) {
  return InContext([&] {
    Opened opened;
    if (const int code = opened.Open(shareable)) return code;
    auto made =
        std::make_unique<Physical>(Physical{opened.extents.at(0), opened.record.device, true});
    *handle = made.get();
    TheBooks().handles[*handle] = std::move(made);
    return 0;
  });
}

}  // extern "C"

}  // namespace npulink::stand_in
