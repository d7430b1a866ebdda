#include "daemon/session/descriptor_socket.h"

#include <sys/epoll.h>

#include <algorithm>
#include <utility>

#include "proto/base/status_macros.h"

namespace npulink::daemon {
namespace {

// There is one for each thread of the client that is allocating. Beyond it, the oldest are dropped.
constexpr size_t kMaxParcels = 256;
// A parcel that is being closed in the background counts as this many, which bounds such threads.
constexpr uint64_t kCostOfClosing = 64;

}  // namespace

absl::StatusOr<std::unique_ptr<DescriptorSocket>> DescriptorSocket::Open(
    driver::EventLoop& loop, ClientSocket socket, ConnectionLimiter& limiter,
    driver::Callback on_closed) {
  std::unique_ptr<DescriptorSocket> descriptor_socket(
      new DescriptorSocket(std::move(socket), limiter));
  descriptor_socket->allowance_ = limiter.AllowanceOf(descriptor_socket->credentials().uid);
  ASSIGN_OR_RETURN(descriptor_socket->watch_,
                   loop.WatchFd(descriptor_socket->socket(), EPOLLIN | EPOLLRDHUP,
                                [self = descriptor_socket.get(),
                                 closed = std::move(on_closed)](uint32_t) mutable {
                                  if (!self->Receive()) closed();
                                }));
  return descriptor_socket;
}

ClientSocket DescriptorSocket::Detach() {
  watch_.reset();
  return std::move(socket_);
}

bool DescriptorSocket::Receive() {
  const InterruptWaits interrupt;
  for (size_t count = 0; count < kMaxParcels && !expelled_; ++count) {
    // Descriptors are let in only if there is room to get rid of them.
    absl::StatusOr<Charge> closing = allowance_->Take(Quota::kAllocations, kCostOfClosing);
    auto parcel = ipc::ReceiveParcel(socket_.get(), closing.ok());
    if (!parcel.ok()) return false;
    if (!parcel->has_value()) break;
    auto& [label, descriptors, whole] = **parcel;
    if (!std::ranges::all_of(descriptors, IsExpectedDescriptor)) {
      CloseInBackground(std::move(descriptors), *std::move(closing));
      limiter_.NoteExpulsion(
          credentials().uid,
          absl::InvalidArgumentError("it passed a descriptor that is no memfd, eventfd or pidfd"));
      expelled_ = true;
      // That wakes the watch, in case a call has led here.
      shutdown(socket_.get(), SHUT_RD);
    } else if (!whole) {
      // The kernel may have waited to close what it dropped, so others get their turn first.
      break;
    } else {
      if (parcels_.size() == kMaxParcels) parcels_.pop_front();
      closing = Charge();
      if (absl::StatusOr<Charge> charge = allowance_->Take(Quota::kAllocations); charge.ok()) {
        parcels_.push_back({**std::move(parcel), *std::move(charge)});
      }
    }
  }
  return !expelled_;
}

std::optional<std::vector<base::UniqueFd>> DescriptorSocket::Take(uint64_t label) {
  Receive();
  const auto found = std::ranges::find(parcels_, label, &ipc::Parcel::label);
  if (found == parcels_.end()) return std::nullopt;
  std::vector<base::UniqueFd> descriptors = std::move(found->descriptors);
  parcels_.erase(found);
  return descriptors;
}

}  // namespace npulink::daemon
