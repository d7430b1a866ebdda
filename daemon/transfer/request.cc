#include "daemon/transfer/request.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/desk/desk.h"
#include "proto/ipc/ring.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

absl::Status CheckSizes(uint64_t source, uint64_t destination) {
  if (source == destination) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the source has ", source, " bytes, and the destination ", destination));
}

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

}  // namespace

absl::Status OtherEndGone() { return absl::AbortedError("the other end of the channel is gone"); }

absl::Status CheckSignal(const Conduit* conduit, uint64_t index) {
  if (conduit == nullptr) return OtherEndGone();
  const uint32_t signals = conduit->terms != nullptr ? conduit->terms->signals : 0;
  if (index < signals) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no signal ", index, "; the channel has ", signals));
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
      return PrepareReduction(side, request.reduction);
    case Action::kPull:
      // The pulls of a claim go on, since the claim was admitted.
      if ((request.flags & ipc::Task::kClaimed) == 0) RETURN_IF_ERROR(side.memory().AdmitWork());
      return PrepareReduction(side, request.reduction);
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
  if (conduit == nullptr) return OtherEndGone();
  std::shared_ptr<ClientMemory> memory = conduit->memory;
  std::shared_ptr<Side> side;
  if (header.kind == MessageKind::kPull && (header.flags & ipc::Task::kClaimed) != 0) {
    absl::StatusOr<std::shared_ptr<Side>> granted = memory->desk->Grant(conduit, words);
    if (conduit->revoked()) return OtherEndGone();
    ASSIGN_OR_RETURN(side, std::move(granted));
  } else {
    if (header.kind != MessageKind::kCheck) RETURN_IF_ERROR(memory->AdmitWork());
    ASSIGN_OR_RETURN(Extents extents, memory->space.Resolve(words, conduit->ScopeFor("remote")));
    side = std::make_shared<Side>(std::move(extents), std::move(memory), std::move(conduit));
  }
  RETURN_IF_ERROR(side->CheckHeld());
  if (checksum) side->EnableChecksums();
  if (header.kind == MessageKind::kPull) {
    RETURN_IF_ERROR(CheckSizes(side->extents().size(), header.amount));
  } else if (header.kind == MessageKind::kPush) {
    RETURN_IF_ERROR(CheckSizes(header.amount, side->extents().size()));
    RETURN_IF_ERROR(PrepareReduction(*side, header.code));
  }
  return side;
}

}  // namespace npulink::daemon
