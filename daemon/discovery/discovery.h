// Makes etcd a second source of the daemon's cluster description and of its directory of cluster
// ids, and publishes this node and its named endpoints there.

#ifndef NPULINK_DAEMON_DISCOVERY_DISCOVERY_H_
#define NPULINK_DAEMON_DISCOVERY_DISCOVERY_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/discovery/registrar.h"
#include "daemon/discovery/roster.h"
#include "daemon/endpoint/directory.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/peer/peer_table.h"
#include "daemon/peer/topology.h"

namespace npulink::daemon {

// Lives on the control loop, and must outlive all that is posted to it.
class Discovery : private Registrar::Listener {
 public:
  // This says whether the local node can be published.
  static absl::Status Check(const Topology& topology);

  // `topology` has passed Check, and is kept up to date in place from now on.
  Discovery(driver::Executor& control, const EtcdOptions& options, Topology& topology,
            PeerTable& peers, NameTable& names, Directory& directory);

  // The file was read again. It must describe the same node. After an error nothing has changed.
  absl::Status Rebase(Topology file);

  // This is called from another thread, since it waits for etcd. Others learn at once that the node
  // has left.
  void Leave() { registrar_.Stop(); }

 private:
  void OnRecords(std::vector<Record> records, bool complete) override;
  void OnStanding(Standing standing) override;

  // This comes before the records of a new connection.
  void StartAfresh(const std::vector<Record>& records);
  absl::Status ApplyNode(Record& record);
  absl::Status ApplyEndpoint(const Record& record);
  void ForgetAbsent();
  void MergeSoon();
  void Merge();
  void NoteChanges(const config::Description& before, const config::Description& after);
  void Adopt(Standing standing);
  // Logs what is newly skipped.
  void ReportSkipped();

  driver::Executor& control_;
  const std::string prefix_;
  // This says how long the other daemons may take to publish themselves again.
  const std::chrono::seconds grace_;
  Topology file_;
  Topology& topology_;
  PeerTable& peers_;
  Directory& directory_;

  Roster roster_;
  bool merge_posted_ = false;
  // Nodes that were known before the present connection, and that etcd does not have.
  std::set<int> absent_;
  driver::Timer grace_timer_;
  // These timers are for the nodes that have just left or moved.
  std::map<int, driver::Timer> departures_;
  // This says why records are skipped, by their keys.
  std::map<std::string, std::string> faults_;
  std::map<std::string, std::string> conflicts_;
  // Last, because its threads use the rest.
  Registrar registrar_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DISCOVERY_DISCOVERY_H_
