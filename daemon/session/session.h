// A session is one client process's attachment. Destroying it releases all that the process had.

#ifndef NPULINK_DAEMON_SESSION_SESSION_H_
#define NPULINK_DAEMON_SESSION_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/channel/channel_table.h"
#include "daemon/endpoint/name_table.h"
#include "daemon/link/resumer.h"
#include "daemon/memory/devices.h"
#include "daemon/peer/peer_table.h"
#include "daemon/ring/ring_server.h"
#include "daemon/session/descriptor_socket.h"
#include "daemon/session/segment.h"
#include "daemon/tenant/tenants.h"
#include "daemon/transfer/threaded_data_plane.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {

// The object lives on the control loop. proto/npulink/v1/session.proto describes the requests.
class Session {
 public:
  struct Context {
    driver::EventLoop& control;
    Devices& devices;
    ThreadedDataPlane& data_plane;
    PeerTable& peers;
    NameTable& names;
    ChannelTable& channels;
    Tenants& tenants;
    Resumer& resumer;
  };

  // `descriptors` are those of the first parcel. `on_exit` is to destroy the session.
  static absl::StatusOr<std::unique_ptr<Session>> Attach(
      const Context& context, uint32_t id, const v1::AttachRequest& request,
      std::unique_ptr<DescriptorSocket> descriptor_socket, std::vector<base::UniqueFd> descriptors,
      driver::Callback on_exit);
  ~Session();

  absl::Status Restore(const v1::RestoreRequest& request, v1::RestoreResponse& response);
  // This says whether it has come back from an earlier daemon, and has yet to restore its links.
  bool returning() const { return returning_; }

  // The request lives until `done` has run or is dropped. That may be after this session's end.
  void Register(const v1::RegisterRequest& request,
                absl::AnyInvocable<void(const absl::Status&)> done);
  void Release(const v1::ReleaseRequest& request, const Fence& fence);
  // A release may be the repeat of one that is not fenced yet, so each waits for those before it.
  Fence AfterEarlier(Fence fence);

  absl::Status OpenEndpoint(const v1::OpenEndpointRequest& request);
  absl::Status Listen(const v1::ListenRequest& request);
  void CloseEndpoint(uint32_t id, const Fence& fence);
  absl::StatusOr<Endpoint*> FindEndpoint(uint32_t id);

  // The visitors run on the loop of the session's ring.
  void VisitStreams(absl::AnyInvocable<void(Scheduler&)> visitor) {
    ring_server_->Visit(std::move(visitor));
  }
  void VisitRunner(absl::AnyInvocable<void(const TaskRunner&)> visitor) {
    ring_server_->VisitRunner(std::move(visitor));
  }

  const Owner& owner() const { return *owner_; }
  const CallServer& calls() const { return ring_server_->calls(); }
  pid_t pid() const { return descriptor_socket_->credentials().pid; }
  const std::string& program() const { return program_; }
  const std::map<uint32_t, std::shared_ptr<Endpoint>>& endpoints() const { return endpoints_; }
  uint64_t shared_bytes() const;

 private:
  using Segments = std::map<uint64_t, std::shared_ptr<Segment>>;

  Session(const Context& context, std::unique_ptr<DescriptorSocket> descriptor_socket)
      : context_(context), descriptor_socket_(std::move(descriptor_socket)) {}

  bool HasEnded() const;
  absl::Status CheckSegments(const v1::RegisterRequest& request) const;
  // `imported` has the request's segments that go by key.
  absl::Status Complete(const v1::RegisterRequest& request, Segments imported);
  absl::StatusOr<std::shared_ptr<Region>> MakeRegion(const v1::Region& wanted,
                                                     const Segments& imported);
  void Dismantle(std::shared_ptr<Endpoint> endpoint, const absl::Status& notice,
                 const Fence& fence);

  void WatchLock();

  const Context context_;
  // The endpoints share this, since the channels of a large one are closed after the session's end.
  const std::shared_ptr<Owner> owner_ = std::make_shared<Owner>();
  Charge charge_;
  std::string program_;
  bool returning_ = false;
  // The pidfd, or else the lock, tells of death although a forked child holds the socket; the
  // socket tells of exec.
  std::unique_ptr<DescriptorSocket> descriptor_socket_;
  base::UniqueFd pidfd_;
  driver::EventLoop::Watch pidfd_watch_;
  base::UniqueFd locked_ring_;
  driver::Timer lock_timer_;
  driver::Callback on_exit_;
  std::shared_ptr<RingServer> ring_server_;
  Segments segments_;
  std::weak_ptr<Revocable> last_release_;
  // Imports that are under way hold this weakly. A release drops it, since a client sends one only
  // when it has given up on them.
  std::shared_ptr<void> imports_wanted_;
  std::map<uint32_t, std::shared_ptr<Endpoint>> endpoints_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_SESSION_H_
