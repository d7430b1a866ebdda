#include "daemon/transfer/request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/desk/desk.h"
#include "daemon/memory/overlap.h"
#include "proto/ipc/ring.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

absl::Status CheckSizes(uint64_t source, uint64_t destination) {
  if (source == destination) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the source has ", source, " bytes, and the destination ", destination));
}

absl::Status CheckFormats(absl::string_view source, absl::string_view destination) {
  if (source.empty() || destination.empty() || source == destination) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the layouts differ: the source is declared as ",
                                                 source, ", and the destination as ", destination));
}

size_t WordsFor(size_t bytes) { return (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t); }

absl::Status PrepareReduction(Side& destination, uint32_t code) {
  if (code == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Reduction reduction, Reduction::Decode(code));
  const Extents& extents = destination.extents();
  if (extents.staged() || extents.pieces() > 1 || extents.size() % reduction.element_bytes() != 0) {
    return absl::InvalidArgumentError(
        "the destination of a reduction must be one range of whole elements, in memory that "
        "npulink allocated");
  }
  destination.set_reduction(reduction);
  return absl::OkStatus();
}

absl::Status PrepareDestination(Side& destination, uint32_t reduction, uint16_t flags) {
  RETURN_IF_ERROR(PrepareReduction(destination, reduction));
  ASSIGN_OR_RETURN(const std::optional<uint64_t> twice, FindRepeatedByte(destination.extents()));
  if (!twice) return absl::OkStatus();
  if ((flags & ipc::Task::kLastWins) == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the destination has the byte at 0x", absl::Hex(*twice),
        " twice: a block repeats, or ranges or tensors overlap; name each place only once"));
  }
  destination.LandInOrder();
  return absl::OkStatus();
}

}  // namespace

absl::Status OtherEndGone() { return absl::AbortedError("the other end of the channel is gone"); }

absl::Status CheckSignal(const Conduit* conduit, uint64_t index) {
  if (conduit == nullptr) return OtherEndGone();
  const uint32_t signals = conduit->terms != nullptr ? conduit->terms->signals : 0;
  if (index < signals) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no signal ", index, "; the channel has ", signals));
}

absl::Status CheckApart(const Side& source, const Side& destination) {
  const ClientMemory& one = source.memory();
  const ClientMemory& other = destination.memory();
  if (&one != &other && (one.process == 0 || one.process != other.process)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<uint64_t> shared,
                   FindSharedByte(source.extents(), destination.extents()));
  if (!shared) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the byte at 0x", absl::Hex(*shared),
      " is in both the source and the destination; move the bytes in two transfers instead"));
}

absl::string_view EncodeRequest(TransferRequest& request, MessageHeader& header) {
  std::vector<uint64_t>& words = request.remote_selection;
  // A claim has compared the layouts in its own way, which allows for different ranks.
  const absl::string_view format =
      (request.flags & ipc::Task::kClaimed) == 0 ? request.side->extents().format() : "";
  const size_t selection_words = words.size();
  words.resize(selection_words + WordsFor(format.size()));
  header.format_bytes =
      format.copy(reinterpret_cast<char*>(words.data() + selection_words), format.size());
  if ((request.flags & ipc::Task::kChecksum) != 0) words.push_back(DigestOfRequest(header, words));
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)};
}

absl::Status PrepareRequest(const TransferRequest& request) {
  Side& side = *request.side;
  RETURN_IF_ERROR(side.CheckHeld());
  if (side.conduit() != nullptr && side.conduit()->unlinks > 0) {
    return absl::FailedPreconditionError("the link is being unlinked");
  }
  switch (request.action) {
    case Action::kCopy:
      RETURN_IF_ERROR(request.local_source->CheckHeld());
      RETURN_IF_ERROR(CheckSizes(request.local_source->extents().size(), side.extents().size()));
      RETURN_IF_ERROR(
          CheckFormats(request.local_source->extents().format(), side.extents().format()));
      RETURN_IF_ERROR(CheckApart(*request.local_source, side));
      return PrepareDestination(side, request.reduction, request.flags);
    case Action::kPull:
      // The pulls of a claim go on, since the claim was admitted.
      if ((request.flags & ipc::Task::kClaimed) == 0) RETURN_IF_ERROR(side.memory().AdmitWork());
      return PrepareDestination(side, request.reduction, request.flags);
    case Action::kSignal:
    case Action::kAwaitSignal:
      return CheckSignal(side.conduit(), request.signal);
    case Action::kPush:
      return side.memory().AdmitWork();
    case Action::kCheck:
    case Action::kCall:
      break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Side>> GrantRequest(std::shared_ptr<Conduit> conduit,
                                                   const MessageHeader& header,
                                                   absl::string_view selection) {
  const bool checksum = (header.flags & ipc::Task::kChecksum) != 0;
  std::vector<uint64_t> words(selection.size() / sizeof(uint64_t));
  std::copy_n(selection.data(), words.size() * sizeof(uint64_t),
              reinterpret_cast<char*>(words.data()));
  if (checksum) {
    if (words.empty() ||
        words.back() != DigestOfRequest(header, {words.data(), words.size() - 1})) {
      return Damaged("a request");
    }
    words.pop_back();
  }
  if (WordsFor(header.format_bytes) > words.size()) {
    return absl::InvalidArgumentError("the request is malformed");
  }
  words.resize(words.size() - WordsFor(header.format_bytes));
  const absl::string_view format =
      selection.substr(words.size() * sizeof(uint64_t), header.format_bytes);

  if (conduit == nullptr) return OtherEndGone();
  std::shared_ptr<ClientMemory> memory = conduit->memory;
  std::shared_ptr<Side> side;
  if (header.kind == MessageKind::kPull && (header.flags & ipc::Task::kClaimed) != 0) {
    absl::StatusOr<std::shared_ptr<Side>> granted = memory->desk->Grant(conduit, words);
    if (conduit->revoked()) return OtherEndGone();
    ASSIGN_OR_RETURN(side, std::move(granted));
  } else {
    if (header.kind != MessageKind::kCheck) RETURN_IF_ERROR(memory->AdmitWork());
    Scope scope = conduit->ScopeFor("remote");
    scope.for_peer = true;
    ASSIGN_OR_RETURN(Extents extents, memory->space.Resolve(words, scope));
    side = std::make_shared<Side>(std::move(extents), std::move(memory), std::move(conduit));
  }
  RETURN_IF_ERROR(side->CheckHeld());
  if (checksum) side->EnableChecksums();
  if (header.kind == MessageKind::kPull) {
    RETURN_IF_ERROR(CheckSizes(side->extents().size(), header.amount));
    RETURN_IF_ERROR(CheckFormats(side->extents().format(), format));
  } else if (header.kind == MessageKind::kPush) {
    RETURN_IF_ERROR(CheckSizes(header.amount, side->extents().size()));
    RETURN_IF_ERROR(CheckFormats(format, side->extents().format()));
    RETURN_IF_ERROR(PrepareDestination(*side, header.code, header.flags));
  }
  return side;
}

}  // namespace npulink::daemon
