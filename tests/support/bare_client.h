#ifndef NPULINK_TESTS_SUPPORT_BARE_CLIENT_H_
#define NPULINK_TESTS_SUPPORT_BARE_CLIENT_H_

// A client's memory, lists and ring, for tests that drive the daemon's core with no session.

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "daemon/memory/region.h"
#include "proto/base/mapping.h"
#include "proto/ipc/ring.h"
#include "proto/ipc/selection.h"

namespace npulink::test {

using Words = std::vector<uint64_t>;

class HeapMemory final : public driver::DeviceMemory {
 public:
  explicit HeapMemory(size_t bytes) : bytes_(bytes) {}

  std::byte* data() const override { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  mutable std::vector<std::byte> bytes_;
};

// All of the memory, at that address of its client.
inline std::shared_ptr<daemon::Region> RegionOf(const std::shared_ptr<HeapMemory>& memory,
                                                uint64_t id, uint32_t endpoint, uint64_t address) {
  auto region = std::make_shared<daemon::Region>();
  region->id = id;
  region->endpoint = endpoint;
  region->address = address;
  region->length = memory->size();
  region->segment = memory;
  region->data = memory->data();
  return region;
}

inline Words EncodePart(const ipc::PartHeader& header, const Words& list) {
  Words words;
  ipc::AppendPart(header, list, words);
  return words;
}

inline Words EncodeText(const std::string& message) {
  Words words(2 + message.size() / sizeof(uint64_t));
  words[0] = message.size();
  message.copy(reinterpret_cast<char*>(&words[1]), message.size());
  return words;
}

// Zeros, which take memory only where they are touched.
inline std::shared_ptr<ipc::SessionRing> NewRing() {
  const base::UniqueFd file = base::CreateSealedMemory("ring", sizeof(ipc::SessionRing)).value();
  const auto mapping = std::make_shared<base::Mapping>(
      base::Mapping::OfSealedMemory(file.get(), sizeof(ipc::SessionRing)).value());
  return {mapping, reinterpret_cast<ipc::SessionRing*>(mapping->data())};
}

// Moves `offset` past them.
inline ipc::ArenaSpan PutInArena(ipc::SessionRing& ring, uint32_t& offset, const Words& words) {
  const ipc::ArenaSpan span{offset, static_cast<uint32_t>(words.size())};
  std::copy(words.begin(), words.end(), ring.arena.begin() + offset);
  offset += span.words;
  return span;
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_BARE_CLIENT_H_
