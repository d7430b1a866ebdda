// What the two ends of a transfer tell each other on their lane: a little-endian header and a body.

#ifndef NPULINK_DAEMON_TRANSFER_MESSAGE_H_
#define NPULINK_DAEMON_TRANSFER_MESSAGE_H_

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace npulink::daemon {

enum class MessageKind : uint32_t {
  // The receiver is to be the source, or the destination. The body is its selection, the sender's
  // format padded to whole words and, with checksums, DigestOfRequest.
  kPull = 1,
  kPush = 2,
  // The sender's end is over. The body is the text of its failure, or the reply to a call. The
  // destination of a push always sends its own, and only once it writes no more.
  kSourceEnded = 3,
  kDestinationEnded = 4,
  // These are answered with kDestinationEnded.
  kCheck = 5,  // The body is a selection.
  kSignal = 6,
  kCall = 7,  // The body is a Call of call.proto.
  // This comes from the source of a transfer with checksums. The body is the digest of a chunk.
  kDigest = 8,
  // The body is a reply to a call that goes on.
  kProgress = 9,
  // These four take a stretch over the card lane, and have its offset as their amount. The
  // destination's two have its length as their body. An answer with a code has the failure's text.
  kCardAsk = 10,
  kCardGrant = 11,
  kCardDone = 12,
  // The source was held until the read was done. The body is the stretch's first bytes.
  kCardHeld = 13,

};

struct MessageHeader {
  MessageKind kind{};
  // In a result, this is an absl::StatusCode. Of a push, its reduction.
  uint16_t code = 0;
  // In a pull or a push, these are ipc::Task's kChecksum and kLastWins.
  uint16_t flags = 0;
  uint64_t transfer = 0;
  // The receiver's end of the channel.
  uint64_t channel = 0;
  // In a pull or a push, this is its bytes. Of a signal, its index. Of a digest, its chunk's
  // offset. Of a call or a result, the digest of the body.
  uint64_t amount = 0;
  // In a push, unless it is 0, the destination writes no longer than this from when it hears of it.
  uint32_t timeout_ms = 0;
  // This is set in a pull or a push.
  uint32_t format_bytes = 0;
  // Unless this is 0, a pull reads the offer that the claim with this id has on the channel.
  uint64_t claim = 0;
};
static_assert(sizeof(MessageHeader) == 48);

inline void EncodeMessage(const MessageHeader& header, absl::string_view body, std::string& out) {
  out.assign(reinterpret_cast<const char*>(&header), sizeof(header));
  out.append(body.data(), body.size());
}

// Leaves the body in `message`.
inline std::optional<MessageHeader> TakeHeader(absl::string_view& message) {
  MessageHeader header;
  if (message.size() < sizeof(header)) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), message.data(), sizeof(header));
  message.remove_prefix(sizeof(header));
  return header;
}

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_TRANSFER_MESSAGE_H_
