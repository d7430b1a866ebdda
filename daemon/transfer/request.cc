#include "daemon/transfer/request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/memory/overlap.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/ring.h"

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

absl::Status PrepareReduction(TransferEnd& destination, uint32_t code) {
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

absl::Status PrepareDestination(TransferEnd& destination, uint32_t reduction, uint16_t flags) {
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

absl::Status CheckSignal(const ChannelAccess* access, uint64_t index) {
  if (access == nullptr) return OtherEndGone();
  const uint32_t signals = access->terms != nullptr ? access->terms->signals : 0;
  if (index < signals) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no signal ", index, "; the channel has ", signals));
}

absl::Status CheckApart(const TransferEnd& source, const TransferEnd& destination) {
  const SessionResources& one = source.session();
  const SessionResources& other = destination.session();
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
  const absl::string_view format = request.claim == 0 ? request.end->extents().format() : "";
  const size_t selection_words = words.size();
  words.resize(selection_words + WordsFor(format.size()));
  header.format_bytes =
      format.copy(reinterpret_cast<char*>(words.data() + selection_words), format.size());
  if ((request.flags & ipc::Task::kChecksum) != 0) words.push_back(DigestOfRequest(header, words));
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)};
}

absl::Status PrepareRequest(const TransferRequest& request) {
  TransferEnd& end = *request.end;
  RETURN_IF_ERROR(end.CheckHeld());
  if (end.access() != nullptr && end.access()->unlinks > 0) {
    return absl::FailedPreconditionError("the link is being unlinked");
  }
  switch (request.action) {
    case Action::kCopy:
      RETURN_IF_ERROR(request.local_source->CheckHeld());
      RETURN_IF_ERROR(CheckSizes(request.local_source->extents().size(), end.extents().size()));
      RETURN_IF_ERROR(
          CheckFormats(request.local_source->extents().format(), end.extents().format()));
      RETURN_IF_ERROR(CheckApart(*request.local_source, end));
      return PrepareDestination(end, request.reduction, request.flags);
    case Action::kPull:
      // The pulls of a claim go on, since the claim was admitted.
      if (request.claim == 0) RETURN_IF_ERROR(end.session().AdmitWork());
      return PrepareDestination(end, request.reduction, request.flags);
    case Action::kSignal:
    case Action::kAwaitSignal:
      return CheckSignal(end.access(), request.signal);
    case Action::kPush:
      return end.session().AdmitWork();
    case Action::kCheck:
    case Action::kCall:
      break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TransferEnd>> GrantRequest(std::shared_ptr<ChannelAccess> access,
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

  if (access == nullptr) return OtherEndGone();
  std::shared_ptr<SessionResources> session = access->session;
  std::shared_ptr<TransferEnd> end;
  if (header.kind == MessageKind::kPull && header.claim != 0) {
    if (session->calls == nullptr) return OtherEndGone();
    auto granted = session->calls->GrantToClaim(access, header.claim, words);
    if (access->revoked()) return OtherEndGone();
    ASSIGN_OR_RETURN(end, std::move(granted));
  } else {
    if (header.kind != MessageKind::kCheck) RETURN_IF_ERROR(session->AdmitWork());
    Scope scope = access->ScopeFor("remote");
    scope.for_peer = true;
    ASSIGN_OR_RETURN(Extents extents, session->space.Resolve(words, scope));
    end = std::make_shared<TransferEnd>(std::move(extents), std::move(session), std::move(access));
  }
  RETURN_IF_ERROR(end->CheckHeld());
  if (checksum) end->EnableChecksums();
  if (header.kind == MessageKind::kPull) {
    RETURN_IF_ERROR(CheckSizes(end->extents().size(), header.amount));
    RETURN_IF_ERROR(CheckFormats(end->extents().format(), format));
  } else if (header.kind == MessageKind::kPush) {
    RETURN_IF_ERROR(CheckSizes(header.amount, end->extents().size()));
    RETURN_IF_ERROR(CheckFormats(format, end->extents().format()));
    RETURN_IF_ERROR(PrepareDestination(*end, header.code, header.flags));
  }
  return end;
}

}  // namespace npulink::daemon
