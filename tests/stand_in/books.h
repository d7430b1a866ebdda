// What lies at each device address of this process. All of it needs the state's mutex.

#ifndef NPULINK_TESTS_STAND_IN_BOOKS_H_
#define NPULINK_TESTS_STAND_IN_BOOKS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/stand_in/stand_in.h"

namespace npulink::stand_in {

inline constexpr uint64_t kHugePage = 2 << 20;

using File = std::shared_ptr<base::UniqueFd>;

struct Extent {
  File file;
  uint64_t offset = 0;
  uint64_t size = 0;
  // This is the record of the key by which it was imported, if any.
  File key = nullptr;

  // A key's import is gone when its owner has let go of the record.
  bool IsLive() const;
};
using Extents = std::vector<Extent>;

struct Physical {
  Extent bytes;
  int device = 0;
  bool imported = false;
  // Mappings count too.
  int references = 1;
  uint64_t shareable = 0;
  base::UniqueFd record = {};
};

struct Block {
  enum class Kind : uint8_t { kHeap, kMapped, kKeyImport, kHandleImport };

  bool imported() const { return kind == Kind::kKeyImport || kind == Kind::kHandleImport; }

  Extent bytes;
  Kind kind{};
  int device = 0;
  // One call reaches only the blocks of one reservation.
  std::byte* reservation = nullptr;
  uint32_t page = kHugePage;
  bool from_other_device = false;
  Physical* physical = nullptr;
};

struct Key {
  File record;
  std::byte* start = nullptr;
  uint64_t size = 0;
  bool imported = false;
};

struct Books {
  // Sizes go by address in these three.
  std::map<std::byte*, uint64_t> reservations;
  std::map<std::byte*, uint64_t> allocations;
  std::map<std::byte*, uint64_t> pinned;
  std::map<std::byte*, Block> blocks;
  std::map<std::string, Key> keys;
  std::map<Physical*, std::unique_ptr<Physical>> handles;
};
Books& TheBooks();

// It is host memory if it has no block.
struct Place {
  Place(const void* address, uint64_t size);

  const Block* block = nullptr;
  Extents extents;
  // This says whether every byte is mapped.
  bool whole = true;
};

// The result is the map's end if no entry holds the address.
std::map<std::byte*, uint64_t>::iterator Holding(std::map<std::byte*, uint64_t>& ranges,
                                                 const void* address);

Extent NewBytes(uint64_t size);
// The result is null if the process or its descriptor is gone.
File OpenFileOf(int process, int fd);
std::byte* Reserve(uint64_t size);
// Drops its blocks too.
void Unreserve(std::byte* start);
// This says whether one of this process's own keys covers any of it.
bool IsUnderKey(const std::byte* start, uint64_t size);
int FindRange(void* pointer, void** base, size_t* size);

// Both fail on an extent that is not live.
bool Load(const Extents& from, std::byte* to);
bool Store(const std::byte* from, const Extents& to);

}  // namespace npulink::stand_in

#endif  // NPULINK_TESTS_STAND_IN_BOOKS_H_
