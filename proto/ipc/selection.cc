#include "proto/ipc/selection.h"

#include <cstring>

namespace npulink::ipc {

void AppendPart(PartHeader header, absl::Span<const uint64_t> list, std::vector<uint64_t>& words) {
  header.list_words = list.size();
  const auto encoded = std::bit_cast<std::array<uint64_t, kPartHeaderWords>>(header);
  words.insert(words.end(), encoded.begin(), encoded.end());
  words.insert(words.end(), list.begin(), list.end());
}

absl::StatusOr<std::vector<Part>> DecodeSelection(absl::Span<const uint64_t> words) {
  std::vector<Part> parts;
  while (words.size() >= kPartHeaderWords) {
    PartHeader header;
    std::memcpy(static_cast<void*>(&header), words.data(), sizeof(header));
    const bool known = header.kind == PartKind::kBlocks ||
                       (header.kind == PartKind::kTableBlocks && header.list_words == 2) ||
                       (header.kind == PartKind::kRanges && header.list_words % 2 == 0);
    if (!known || header.list_words > words.size() - kPartHeaderWords) break;
    parts.push_back({header, words.subspan(kPartHeaderWords, header.list_words)});
    words.remove_prefix(kPartHeaderWords + header.list_words);
  }
  if (!words.empty()) return absl::InvalidArgumentError("the list of pieces is malformed");
  return parts;
}

}  // namespace npulink::ipc
