// The nodes that etcd has told of, and the cluster description that they make with the daemon's
// own. It does no I/O.

#ifndef NPULINK_DAEMON_DISCOVERY_ROSTER_H_
#define NPULINK_DAEMON_DISCOVERY_ROSTER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "config/cluster.h"
#include "daemon/discovery/records.h"

namespace npulink::daemon {

class Roster {
 public:
  static constexpr size_t kMaxNodes = 4096;

  struct Merged {
    config::Description description;
    // This says why each of these nodes is left out.
    std::map<int, std::string> conflicts;
  };

  // Both say whether anything has changed. An error if the roster is full.
  absl::StatusOr<bool> Put(NodeRecord record);
  bool Erase(int node_id) { return nodes_.erase(node_id) != 0; }

  std::vector<int> ids() const;

  // A record takes the place of the file's node with its id, and otherwise joins the cluster of the
  // local node. Of two nodes with one address, the one that had it first stays.
  Merged MergeInto(const config::Description& file, const config::Node& local) const;

 private:
  struct Member {
    NodeRecord record;
    // When it came, or last changed its addresses.
    uint64_t arrival = 0;
  };

  std::map<int, Member> nodes_;
  uint64_t arrivals_ = 0;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_ROSTER_H_
