// Keeps a child that was forked after the library's first use away from its parent's session.
// Such a child has none of the library's threads, may hold its locks, and must not touch gRPC, not
// even to destroy it. So every entry point asks here first.

#ifndef NPULINK_CLIENT_CORE_BASE_FORK_GUARD_H_
#define NPULINK_CLIENT_CORE_BASE_FORK_GUARD_H_

#include "absl/status/status.h"

namespace npulink::internal {

// Marks the first use. Children forked before it are not restricted.
void ArmForkGuard();

bool InForkedChild();
// kPermissionDenied in such a child.
absl::Status CheckNotForked();

// While this lives, a forked child closes its copy of the descriptor.
class ClosedInChildren {
 public:
  explicit ClosedInChildren(int fd);
  ClosedInChildren(const ClosedInChildren&) = delete;
  ClosedInChildren& operator=(const ClosedInChildren&) = delete;
  ~ClosedInChildren();

 private:
  int fd_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_BASE_FORK_GUARD_H_
