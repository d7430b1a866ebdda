// All that stands behind a Session, and the thread that watches its daemon.

#ifndef NPULINK_CLIENT_CORE_ATTACHMENT_H_
#define NPULINK_CLIENT_CORE_ATTACHMENT_H_

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/core/channels.h"
#include "client/core/connection.h"
#include "client/core/objects.h"
#include "client/core/region_table.h"
#include "client/core/shared_ring.h"
#include "client/core/staging_server.h"
#include "client/core/stream_ledger.h"
#include "client/core/task_ring.h"
#include "client/core/task_watcher.h"
#include "proto/ipc/unique_fd.h"

namespace npulink::internal {

class Attachment {
 public:
  // In a forked child the result is never destroyed.
  static absl::StatusOr<std::shared_ptr<Attachment>> Open(const std::string& socket);

  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  const Connection& connection() const { return *connection_; }
  Objects& objects() { return objects_; }
  Channels& channels() { return channels_; }
  const RegionTable& regions() const { return regions_; }
  TaskWatcher& watcher() { return watcher_; }
  TaskRing& tasks() { return tasks_; }
  StreamLedger& streams() { return streams_; }

 private:
  Attachment(SharedRing ring, std::unique_ptr<Connection> connection, ipc::UniqueFd unanswered);

  // Repeats the releases that went unanswered, and ends all waiting when the session ends.
  void Monitor();

  SharedRing ring_;
  std::unique_ptr<Connection> connection_;
  // An eventfd that tells the monitor of such a release.
  ipc::UniqueFd unanswered_;
  RegionTable regions_;
  TaskRing tasks_;
  StreamLedger streams_{tasks_};
  StagingServer staging_;
  Objects objects_;
  Channels channels_{*connection_};
  TaskWatcher watcher_{tasks_};
  // Whether this process, and not the daemon, has ended the session.
  std::atomic<bool> detached_ = false;
  std::thread monitor_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_ATTACHMENT_H_
