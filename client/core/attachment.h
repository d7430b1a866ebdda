// All that stands behind a Session, and the thread that watches its daemon and brings the session
// back after a restart.

#ifndef NPULINK_CLIENT_CORE_ATTACHMENT_H_
#define NPULINK_CLIENT_CORE_ATTACHMENT_H_

#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/core/channels.h"
#include "client/core/connection.h"
#include "client/core/labels.h"
#include "client/core/note_reader.h"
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
  Labels& labels() { return labels_; }
  NoteReader& notes() { return notes_; }
  const RegionTable& regions() const { return regions_; }
  TaskWatcher& watcher() { return watcher_; }
  TaskRing& tasks() { return tasks_; }
  StreamLedger& streams() { return streams_; }

 private:
  Attachment(std::unique_ptr<SharedRing> ring, std::unique_ptr<Connection> connection,
             ipc::UniqueFd unanswered);

  void Monitor();
  // Repeats the releases that went unanswered, until the line ends.
  void Accompany(const Line& line);
  // False if the session was closed first.
  bool ComeBack();
  absl::Status Restore();
  void Forget(uint32_t endpoint);

  std::unique_ptr<SharedRing> ring_;
  std::unique_ptr<Connection> connection_;
  // An eventfd that tells the monitor of such a release.
  ipc::UniqueFd unanswered_;
  RegionTable regions_;
  TaskRing tasks_;
  StreamLedger streams_{tasks_};
  StagingServer staging_;
  Objects objects_;
  Channels channels_{*connection_};
  Labels labels_{(*ring_)->consumed_labels};
  NoteReader notes_{(*ring_)->notes};
  TaskWatcher watcher_{tasks_};
  std::thread monitor_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_ATTACHMENT_H_
