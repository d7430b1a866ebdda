#ifndef NPULINK_PROTO_BASE_STATUS_MACROS_H_
#define NPULINK_PROTO_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define RETURN_IF_ERROR(expression)                             \
  do {                                                          \
    if (absl::Status failure_ = (expression); !failure_.ok()) { \
      return failure_;                                          \
    }                                                           \
  } while (false)

#define NPULINK_JOIN_EXPANDED(a, b) a##b
#define NPULINK_JOIN(a, b) NPULINK_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define NPULINK_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return result.status();                  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  NPULINK_ASSIGN_OR_RETURN(NPULINK_JOIN(result_, __LINE__), target, expression)

#endif  // NPULINK_PROTO_BASE_STATUS_MACROS_H_
