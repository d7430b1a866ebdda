// The results of one call that links or unlinks several targets.

#ifndef NPULINK_DAEMON_LINK_BATCH_H_
#define NPULINK_DAEMON_LINK_BATCH_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "driver/runtime/executor.h"

namespace npulink::daemon {

struct LinkTarget {
  uint64_t cluster_id = 0;
  std::string name;
  // Unless it is 0, this is the only link that an unlink means.
  uint64_t handle = 0;

  std::string ToString() const {
    return name.empty() ? absl::StrCat("cluster ", cluster_id) : name;
  }
};

// Each unfinished target holds it, and it answers when the last has let go.
struct Batch {
  using Done = absl::AnyInvocable<void(const Batch&)>;

  Batch(size_t targets, Done answer)
      : results(targets, absl::UnavailableError("the daemon is stopping")),
        cluster_ids(targets),
        handles(targets),
        done(std::move(answer)) {}
  ~Batch() { done(*this); }

  std::vector<absl::Status> results;
  // For a link call, these are the id that each target reports and the handle of its link.
  std::vector<uint64_t> cluster_ids;
  std::vector<uint64_t> handles;
  Done done;
  driver::Timer deadline;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_LINK_BATCH_H_
