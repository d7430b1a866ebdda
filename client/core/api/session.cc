#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/api/boundary.h"
#include "client/core/api/private.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/mutex.h"

namespace npulink::internal {
namespace {

// This is beyond any machine, and far from where sums of sizes overflow.
constexpr size_t kLargestAllocation = size_t{1} << 46;

absl::StatusOr<npulink_session*> NewSession(absl::string_view socket, bool is_default) {
  ASSIGN_OR_RETURN(auto impl, SessionImpl::Open(std::string(socket)));
  std::vector<npulink_device> devices;
  for (const DeviceInfo& device : impl->connection().devices().list()) {
    devices.push_back({device.id, device.physical_id, device.total_bytes});
  }
  return new npulink_session{std::move(impl), std::move(devices), is_default};
}

}  // namespace

extern "C" {

npulink_error* npulink_session_attach(npulink_text socket, npulink_session** session) {
  return Serve({session}, [&] {
    ArmForkGuard();
    return Give(NewSession(View(socket), /*is_default=*/false), session);
  });
}

npulink_error* npulink_session_default(npulink_session** session) {
  return Serve({session}, [&] {
    // This comes before the lock is taken, so that no child ever waits for it.
    ArmForkGuard();
    static base::Mutex mutex;
    static npulink_session* shared = nullptr;
    const base::Lock lock(mutex);
    if (shared == nullptr) RETURN_IF_ERROR(Give(NewSession("", /*is_default=*/true), &shared));
    *session = shared;
    return absl::OkStatus();
  });
}

void npulink_session_release(npulink_session* session) {
  if (session != nullptr && !session->is_default) delete session;
}

const npulink_device* npulink_session_devices(const npulink_session* session, size_t* count) {
  *count = session->devices.size();
  return session->devices.data();
}

const char* npulink_session_soc_name(const npulink_session* session) {
  return session->impl->connection().soc_name().c_str();
}

const char* npulink_session_node_address(const npulink_session* session) {
  return session->impl->connection().node_address().c_str();
}

npulink_error* npulink_session_allocate(npulink_session* session, int device, size_t bytes,
                                        void** address) {
  return Serve({session, address}, [&] {
    ASSIGN_OR_RETURN(device, session->impl->connection().devices().NodeId(device));
    if (bytes == 0) return absl::InvalidArgumentError("cannot allocate 0 bytes");
    if (bytes > kLargestAllocation) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot allocate ", bytes, " bytes: no device has that much memory"));
    }
    return Give(session->impl->resources().Allocate(device, bytes), address);
  });
}

npulink_error* npulink_session_free(npulink_session* session, void* address) {
  return Serve({session}, [&] { return session->impl->resources().Free(address); });
}

npulink_error* npulink_session_free_bytes(npulink_session* session, int device, uint64_t* bytes) {
  return Serve({session, bytes}, [&] {
    const SessionConnection& connection = session->impl->connection();
    ASSIGN_OR_RETURN(device, connection.devices().NodeId(device));
    ASSIGN_OR_RETURN(const auto daemon, connection.AwaitDaemon(Clock::now() + kControlTimeout));
    v1::GetStatusResponse status;
    RETURN_IF_ERROR(daemon->control().Call(v1::GetStatusRequest(), status));
    for (const v1::DeviceInfo& known : status.node().devices()) {
      if (known.id() != device) continue;
      *bytes = known.free_bytes();
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrCat("there is no device ", device));
  });
}

npulink_error* npulink_session_allocation_of(npulink_session* session, const void* address,
                                             size_t bytes, uint64_t* allocation) {
  return Serve({session, allocation}, [&] {
    const Range range{reinterpret_cast<uintptr_t>(address), bytes};
    return Give(session->impl->resources().AllocationOf(range), allocation);
  });
}

npulink_error* npulink_session_await_channels(npulink_session* session, const uint64_t* channels,
                                              size_t count, int64_t patience_ms,
                                              uint8_t* statuses) {
  return Serve({session}, [&] {
    ASSIGN_OR_RETURN(const auto ids, ArrayAt(reinterpret_cast<const ChannelId*>(channels), count));
    RETURN_IF_ERROR(ArrayAt(statuses, count).status());
    const milliseconds patience(std::clamp<int64_t>(patience_ms, 0, UINT32_MAX));
    ASSIGN_OR_RETURN(const auto found, session->impl->channels().Await(ids, patience));
    std::ranges::transform(found, statuses,
                           [](ChannelStatus each) { return static_cast<uint8_t>(each); });
    return absl::OkStatus();
  });
}

npulink_error* npulink_session_close_channels(npulink_session* session, const uint64_t* channels,
                                              size_t count) {
  return Serve({session}, [&] {
    ASSIGN_OR_RETURN(const auto ids, ArrayAt(reinterpret_cast<const ChannelId*>(channels), count));
    return session->impl->channels().Close(ids);
  });
}

npulink_error* npulink_private_check_not_forked() { return Serve({}, absl::OkStatus); }

npulink_error* npulink_private_check_call(npulink_session* session, npulink_text vendor_call) {
  const auto& refusals = session->impl->connection().refusals();
  const auto refusal = refusals.find(std::string(View(vendor_call)));
  if (refusal == refusals.end()) return nullptr;
  return npulink_error_new(NPULINK_UNIMPLEMENTED, detail::Text(refusal->second));
}

npulink_error* npulink_private_select_device(npulink_session* session, int device) {
  return Serve({}, [&] { return session->impl->connection().exporter().SelectDevice(device); });
}

bool npulink_private_device_holding(npulink_session* session, const void* address, int* device) {
  const std::optional<int> node_id =
      session->impl->resources().DeviceHolding(reinterpret_cast<uintptr_t>(address));
  if (!node_id) return false;
  *device = kHostMemory;
  for (const npulink_device& visible : session->devices) {
    if (session->impl->connection().devices().NodeId(visible.id).value_or(kHostMemory) == *node_id)
      *device = visible.id;
  }
  return true;
}

bool npulink_private_current_device(npulink_session* session, int* device) {
  const std::optional<int> current = session->impl->connection().exporter().CurrentDevice();
  if (current) *device = *current;
  return current.has_value();
}

}  // extern "C"

}  // namespace npulink::internal
