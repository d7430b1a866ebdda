// One client process's attachment. Destroying it releases all that the process had.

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
#include "daemon/session/inbox.h"
#include "daemon/stream/ring_server.h"
#include "daemon/tenant/tenants.h"
#include "daemon/transfer/fabric.h"
#include "npulink/v1/session.pb.h"

namespace npulink::daemon {

// Lives on the control loop. proto/npulink/v1/session.proto describes the requests.
class Session {
 public:
  struct Context {
    driver::EventLoop& control;
    Devices& devices;
    Fabric& fabric;
    PeerTable& peers;
    NameTable& names;
    ChannelTable& channels;
    Tenants& tenants;
    Resumer& resumer;
  };

  // `descriptors` are those of the first parcel. `on_exit` is to destroy the session.
  static absl::StatusOr<std::unique_ptr<Session>> Attach(const Context& context, uint32_t id,
                                                         const v1::AttachRequest& request,
                                                         std::unique_ptr<Inbox> inbox,
                                                         std::vector<ipc::UniqueFd> descriptors,
                                                         driver::Callback on_exit);
  ~Session();

  absl::Status Restore(const v1::RestoreRequest& request, v1::RestoreResponse& response);
  // Whether it has come back from an earlier daemon, and has yet to restore its links.
  bool returning() const { return returning_; }

  absl::Status Register(const v1::RegisterRequest& request);
  void Release(const v1::ReleaseRequest& request, const Fence& fence);
  // A release may be the repeat of one that is not fenced yet, so each waits for those before it.
  Fence AfterEarlier(Fence fence);

  absl::Status OpenEndpoint(const v1::OpenEndpointRequest& request);
  absl::Status Listen(const v1::ListenRequest& request);
  void CloseEndpoint(uint32_t id, const Fence& fence);
  absl::StatusOr<Endpoint*> FindEndpoint(uint32_t id);

  // The visitor runs on the loop of the session's ring.
  void VisitStreams(absl::AnyInvocable<void(Scheduler&)> visitor) {
    ring_server_->Visit(std::move(visitor));
  }

  const Owner& owner() const { return owner_; }
  pid_t pid() const { return inbox_->credentials().pid; }
  const std::string& program() const { return program_; }
  const std::map<uint32_t, Endpoint>& endpoints() const { return endpoints_; }
  uint64_t shared_bytes() const;

 private:
  struct Segment {
    std::shared_ptr<driver::DeviceMemory> memory;
    uint64_t size = 0;
  };
  using Segments = std::map<uint64_t, Segment>;

  Session(const Context& context, std::unique_ptr<Inbox> inbox)
      : context_(context), inbox_(std::move(inbox)) {}

  bool HasEnded() const;
  absl::StatusOr<Segments> Import(const v1::RegisterRequest& request);
  absl::StatusOr<std::shared_ptr<Region>> MakeRegion(const v1::Region& wanted,
                                                     const Segments& imported);
  void Dismantle(Endpoint& endpoint, const absl::Status& notice, const Fence& fence);

  const Context context_;
  Owner owner_;
  Charge charge_;
  std::string program_;
  bool returning_ = false;
  // The pidfd tells of death although a forked child holds the socket; the socket tells of exec.
  std::unique_ptr<Inbox> inbox_;
  ipc::UniqueFd pidfd_;
  driver::EventLoop::Watch pidfd_watch_;
  std::shared_ptr<RingServer> ring_server_;
  Segments segments_;
  std::weak_ptr<Revocable> last_release_;
  std::map<uint32_t, Endpoint> endpoints_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_SESSION_H_
