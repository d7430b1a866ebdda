// All that stands behind a Session, and the thread that watches its daemon and brings the session
// back after a restart.

#ifndef NPULINK_CLIENT_CORE_SESSION_SESSION_IMPL_H_
#define NPULINK_CLIENT_CORE_SESSION_SESSION_IMPL_H_

#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "client/core/memory/region_table.h"
#include "client/core/ring/completion_thread.h"
#include "client/core/ring/shared_ring.h"
#include "client/core/ring/staging_server.h"
#include "client/core/ring/task_ring.h"
#include "client/core/session/channels.h"
#include "client/core/session/labels.h"
#include "client/core/session/note_reader.h"
#include "client/core/session/resource_table.h"
#include "client/core/session/session_connection.h"
#include "client/core/stream/stream_table.h"
#include "proto/base/unique_fd.h"

namespace npulink::internal {

class SessionImpl {
 public:
  // In a forked child the result is never destroyed.
  static absl::StatusOr<std::shared_ptr<SessionImpl>> Open(const std::string& socket);

  SessionImpl(const SessionImpl&) = delete;
  SessionImpl& operator=(const SessionImpl&) = delete;
  ~SessionImpl();

  const SessionConnection& connection() const { return *connection_; }
  ResourceTable& resources() { return resources_; }
  Channels& channels() { return channels_; }
  Labels& labels() { return labels_; }
  NoteReader& notes() { return notes_; }
  const RegionTable& regions() const { return regions_; }
  CompletionThread& completion_thread() { return completion_thread_; }
  // These are the endpoints and keys of the live offers. The ring's lock guards them.
  using OfferedKeys = std::set<std::pair<uint32_t, std::string>>;
  OfferedKeys& offered_keys() { return offered_keys_; }
  TaskRing& tasks() { return tasks_; }
  StreamTable& streams() { return streams_; }

 private:
  SessionImpl(std::unique_ptr<SharedRing> ring, std::unique_ptr<SessionConnection> connection,
              base::UniqueFd unanswered);

  void Monitor();
  // Repeats the releases that went unanswered, until the connection ends.
  void Accompany(const DaemonConnection& daemon);
  // The result is false if the session was closed first.
  bool ComeBack();
  absl::Status Restore();
  void Forget(uint32_t endpoint);

  std::unique_ptr<SharedRing> ring_;
  std::unique_ptr<SessionConnection> connection_;
  // An eventfd that tells the monitor of such a release.
  base::UniqueFd unanswered_;
  RegionTable regions_;
  TaskRing tasks_;
  OfferedKeys offered_keys_;
  StreamTable streams_{tasks_, completion_thread_};
  StagingServer staging_;
  ResourceTable resources_;
  Channels channels_{*connection_};
  Labels labels_{(*ring_)->consumed_labels};
  NoteReader notes_{(*ring_)->notes};
  // This goes first, since the handlers that it still runs may use all the rest.
  CompletionThread completion_thread_{tasks_};
  std::thread monitor_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_SESSION_SESSION_IMPL_H_
