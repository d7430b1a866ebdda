#include "client/core/session/note_reader.h"

#include <algorithm>
#include <map>
#include <utility>

namespace npulink::internal {

std::vector<std::string> NoteReader::Take(uint32_t endpoint) {
  const base::Lock lock(mutex_);
  // A later note may lie in a slot that the walk has passed, so all the later ones are left.
  const uint64_t newest = slots_.newest.load();
  std::multimap<uint64_t, std::string> found;
  for (uint32_t slot = 0, used = std::min(slots_.used.load(), ipc::kNoteSlots); slot < used;
       ++slot) {
    ipc::NoteSlots::Header& header = slots_.headers[slot];
    if (header.endpoint.load() != endpoint || header.number > newest) continue;
    found.emplace(header.number, std::string(slots_.texts[slot].data(),
                                             std::min<size_t>(header.size, ipc::kMaxNoteBytes)));
    header.endpoint.store(0);
  }
  if (!found.empty()) ++slots_.takes;

  std::vector<std::string> notes;
  notes.reserve(found.size());
  for (auto& [number, note] : found) notes.push_back(std::move(note));
  return notes;
}

}  // namespace npulink::internal
