// A process's attachment to its node's daemon.
//
// Every call of libnpulink may come from any thread. One that waits for the daemon and takes no
// time-out gives up after ten seconds; once one that releases something has, the next such calls
// give up sooner. Errors name their cause, under these codes:
//
// clang-format off
//   kInvalidArgument     a wrong argument, such as an unknown device or a malformed name
//   kOutOfRange          a block, tensor or address outside what is registered
//   kNotFound            an unknown cache or channel
//   kAlreadyExists       a second link; a taken endpoint name, cache id or key
//   kFailedPrecondition  no such link, a channel still connecting, a closed endpoint; links where
//                        none may be; or a cluster id that another linked endpoint has
//   kResourceExhausted   device memory or a queue is full
//   kDeadlineExceeded    the time-out ran out; a transfer is fenced
//   kCancelled           the transfer was cancelled, or its link or memory was taken away under it
//   kUnavailable         the daemon or the peer cannot be reached
//   kAborted             the link or channel is faulted: the other end is dead or has gone
//   kPermissionDenied    another user's object; or a call in a child forked after first use
//   kInternal            bytes were damaged on their way, as a checksum or the protocol shows
//   kDataLoss            unfenced: the daemon froze in the middle of the call, and may still
//                        touch the memory when it runs again; or a push has failed, and its
//                        destination has not confirmed that it writes no more
// clang-format on

#ifndef NPULINK_SESSION_H_
#define NPULINK_SESSION_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "npulink/channel.h"
#include "npulink/detail.h"

namespace npulink {

// Stands for host memory where a device id is due.
inline constexpr int kHostMemory = NPULINK_HOST_MEMORY;

struct DeviceInfo {
  int id = 0;
  int physical_id = 0;
  uint64_t total_bytes = 0;
};

// A cheap handle: copies name the same session. The daemon releases all that a session owns when
// the process ends, or when the last handle and the last object made from it are gone.
class Session {
 public:
  // An empty `socket` means $NPULINK_SOCKET, or else /run/npulink/npulink.sock.
  static absl::StatusOr<Session> Attach(const std::string& socket = "");

  // The session that the vendor-compatible libraries share. It attaches on first use and lasts as
  // long as the process.
  static absl::StatusOr<Session> Default();

  // These are the node's devices; or those that $ASCEND_RT_VISIBLE_DEVICES lists, numbered from 0.
  const std::vector<DeviceInfo>& devices() const { return state_->devices; }
  const std::string& soc_name() const { return state_->soc_name; }
  // Other daemons reach this one at this `ip:port`. It is empty for a daemon on no network.
  std::string node_address() const { return npulink_session_node_address(handle()); }

  // Memory that the daemon moves without a staging copy, aligned to 64 bytes. On the ascend
  // driver, the CPU cannot address device memory.
  absl::StatusOr<void*> Allocate(int device, size_t bytes) const;

  // This says how much of the device any session could still allocate.
  absl::StatusOr<uint64_t> FreeBytes(int device) const;

  // Fences the memory first. Caches and regions inside it stop working.
  absl::Status Free(void* address) const;

  // Names the allocation that holds the range, by a number that is never used again; 0 for memory
  // that is not from Allocate. kInvalidArgument if the range runs past its allocation, or was freed
  // and is still the library's. It does not ask the daemon.
  absl::StatusOr<uint64_t> AllocationOf(const void* address, size_t bytes) const;

  // The status of each, once none is connecting or after `patience`, which may be zero. kNotFound
  // if any of them is not an open channel of this session.
  absl::StatusOr<std::vector<ChannelStatus>> AwaitChannels(
      absl::Span<const ChannelId> channels, std::chrono::milliseconds patience) const;
  // Needs no peer. Cancels their transfers and returns when these are fenced; the other ends fail.
  // An unknown id is fine.
  absl::Status CloseChannels(absl::Span<const ChannelId> channels) const;

  // The C API's handle lasts as long as any copy of this.
  npulink_session* handle() const { return state_->handle.get(); }

 private:
  struct State {
    std::unique_ptr<npulink_session, void (*)(npulink_session*)> handle;
    std::vector<DeviceInfo> devices;
    std::string soc_name;
  };

  explicit Session(npulink_session* handle);

  std::shared_ptr<const State> state_;
};

inline Session::Session(npulink_session* handle) {
  State state{{handle, npulink_session_release}, {}, npulink_session_soc_name(handle)};
  size_t count = 0;
  const npulink_device* const devices = npulink_session_devices(handle, &count);
  for (const npulink_device& device : absl::MakeConstSpan(devices, count)) {
    state.devices.push_back({device.id, device.physical_id, device.total_bytes});
  }
  state_ = std::make_shared<const State>(std::move(state));
}

inline absl::StatusOr<Session> Session::Attach(const std::string& socket) {
  npulink_session* handle = nullptr;
  if (auto* error = npulink_session_attach(detail::Text(socket), &handle))
    return detail::Take(error);
  return Session(handle);
}

inline absl::StatusOr<Session> Session::Default() {
  npulink_session* handle = nullptr;
  if (auto* error = npulink_session_default(&handle)) return detail::Take(error);
  static const Session* const session = new Session(handle);
  return *session;
}

inline absl::StatusOr<void*> Session::Allocate(int device, size_t bytes) const {
  return detail::Get<void*>(npulink_session_allocate, handle(), device, bytes);
}

inline absl::StatusOr<uint64_t> Session::FreeBytes(int device) const {
  return detail::Get<uint64_t>(npulink_session_free_bytes, handle(), device);
}

inline absl::Status Session::Free(void* address) const {
  return detail::Take(npulink_session_free(handle(), address));
}

inline absl::StatusOr<uint64_t> Session::AllocationOf(const void* address, size_t bytes) const {
  return detail::Get<uint64_t>(npulink_session_allocation_of, handle(), address, bytes);
}

inline absl::StatusOr<std::vector<ChannelStatus>> Session::AwaitChannels(
    absl::Span<const ChannelId> channels, std::chrono::milliseconds patience) const {
  std::vector<ChannelStatus> statuses(channels.size());
  if (auto* error = npulink_session_await_channels(
          handle(), reinterpret_cast<const uint64_t*>(channels.data()), channels.size(),
          patience.count(), reinterpret_cast<uint8_t*>(statuses.data()))) {
    return detail::Take(error);
  }
  return statuses;
}

inline absl::Status Session::CloseChannels(absl::Span<const ChannelId> channels) const {
  return detail::Take(npulink_session_close_channels(
      handle(), reinterpret_cast<const uint64_t*>(channels.data()), channels.size()));
}

}  // namespace npulink

#endif  // NPULINK_SESSION_H_
