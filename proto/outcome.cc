#include "proto/outcome.h"

#include <string>

namespace npulink {

v1::Outcome ToOutcome(const absl::Status& status) {
  v1::Outcome outcome;
  outcome.set_code(status.raw_code());
  outcome.set_message(std::string(status.message()));
  return outcome;
}

absl::Status FromOutcome(const v1::Outcome& outcome) {
  return {static_cast<absl::StatusCode>(outcome.code()), outcome.message()};
}

}  // namespace npulink
