#include "daemon/session/inbox.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

// One for each thread of the client that is allocating. Beyond it, the oldest are dropped.
constexpr size_t kMaxParcels = 256;

}  // namespace

absl::StatusOr<std::unique_ptr<Inbox>> Inbox::Open(driver::EventLoop& loop, ipc::UniqueFd socket,
                                                   Doorkeeper& doorkeeper,
                                                   driver::Callback on_closed) {
  std::unique_ptr<Inbox> inbox(new Inbox(std::move(socket)));
  socklen_t size = sizeof(inbox->credentials_);
  if (getsockopt(inbox->socket(), SOL_SOCKET, SO_PEERCRED, &inbox->credentials_, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot identify a client");
  }
  inbox->allowance_ = doorkeeper.AllowanceOf(inbox->credentials_.uid);
  ASSIGN_OR_RETURN(inbox->watch_, loop.WatchFd(inbox->socket(), EPOLLIN | EPOLLRDHUP,
                                               [self = inbox.get(),
                                                closed = std::move(on_closed)](uint32_t) mutable {
                                                 if (!self->Receive()) closed();
                                               }));
  return inbox;
}

ipc::UniqueFd Inbox::Detach() {
  watch_.reset();
  return std::move(socket_);
}

bool Inbox::Receive() {
  for (size_t count = 0; count < kMaxParcels; ++count) {
    auto parcel = ipc::ReceiveParcel(socket_.get());
    if (!parcel.ok()) return false;
    if (!parcel->has_value()) break;
    if (parcels_.size() == kMaxParcels) parcels_.pop_front();
    if (absl::StatusOr<Charge> charge = allowance_->Take(Quota::kAllocations); charge.ok()) {
      parcels_.push_back({**std::move(parcel), *std::move(charge)});
    }
  }
  return true;
}

std::optional<std::vector<ipc::UniqueFd>> Inbox::Take(uint64_t label) {
  Receive();
  const auto found = std::ranges::find(parcels_, label, &ipc::Parcel::label);
  if (found == parcels_.end()) return std::nullopt;
  std::vector<ipc::UniqueFd> descriptors = std::move(found->descriptors);
  parcels_.erase(found);
  return descriptors;
}

}  // namespace npulink::daemon
