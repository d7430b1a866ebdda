#include "daemon/stats/reason.h"

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace npulink::daemon {
namespace {

constexpr absl::string_view kReasonPayload = "npulink/reason";
// Applications get the code of any internal error, so only the text tells damage apart.
constexpr absl::string_view kDamageText = " does not match: it was damaged on its way";

}  // namespace

Reason ReasonOf(const absl::Status& failure) {
  if (const auto cause = failure.GetPayload(kReasonPayload))
    return static_cast<Reason>((*cause)[0]);
  using enum absl::StatusCode;
  switch (failure.code()) {
    case kDeadlineExceeded:
      return Reason::kTimeout;
    case kCancelled:
      return Reason::kCancelled;
    case kAborted:
      return Reason::kPeerGone;
    case kUnavailable:
      return Reason::kUnreachable;
    case kInvalidArgument:
    case kNotFound:
    case kAlreadyExists:
    case kOutOfRange:
    case kFailedPrecondition:
    case kPermissionDenied:
      return Reason::kRefused;
    case kResourceExhausted:
      return Reason::kExhausted;
    default:
      return absl::StrContains(failure.message(), kDamageText) ? Reason::kDamaged
                                                               : Reason::kInternal;
  }
}

absl::Status Damaged(absl::string_view what) {
  return absl::InternalError(
      absl::StrCat("the checksum of ", what, kDamageText, ", or changed while it was being moved"));
}

absl::Status CausedBy(absl::Status failure, const absl::Status& cause) {
  failure.SetPayload(kReasonPayload,
                     absl::Cord(std::string(1, static_cast<char>(ReasonOf(cause)))));
  return failure;
}

}  // namespace npulink::daemon
