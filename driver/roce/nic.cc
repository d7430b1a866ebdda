#include "driver/roce/nic.h"

#include <arpa/inet.h>
#include <fcntl.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "proto/base/locked_memory.h"
#include "proto/base/status_macros.h"

namespace npulink::driver::roce {
namespace {

// Less would not hold the buffers of a few lanes and one small cache.
constexpr uint64_t kLeastLockedBytes = 64 << 20;
constexpr size_t kMaxGids = 1024;

std::string LockedMemoryAdvice(uint64_t limit) {
  return absl::StrCat("the locked-memory limit is ", limit >> 10,
                      " KiB; set LimitMEMLOCK=infinity in the daemon's unit, or run `ulimit -l "
                      "unlimited` before starting it");
}

// An IPv4 address is mapped into IPv6.
std::optional<ibv_gid> GidOf(const std::string& ip) {
  ibv_gid gid{};
  if (inet_pton(AF_INET6, ip.c_str(), gid.raw) == 1) return gid;
  if (inet_pton(AF_INET6, ("::ffff:" + ip).c_str(), gid.raw) == 1) return gid;
  return std::nullopt;
}

bool Concerns(const ibv_async_event& event, const Nic::Subscriber& subscriber) {
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      return true;
    case IBV_EVENT_PORT_ERR:
      return static_cast<uint32_t>(event.element.port_num) == subscriber.port;
    case IBV_EVENT_CQ_ERR:
      return event.element.cq == subscriber.completions;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return event.element.qp == subscriber.pair;
    default:
      return false;
  }
}

}  // namespace

absl::Status SetNonBlocking(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot set up a descriptor for RDMA events");
}

absl::Status CheckLockedMemoryLimit() {
  const std::optional<uint64_t> limit = base::LockedMemoryLimit();
  if (!limit || *limit >= kLeastLockedBytes) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("RDMA must pin the memory that it moves, but ", LockedMemoryAdvice(*limit)));
}

absl::StatusOr<std::shared_ptr<Nic>> Nic::OpenFor(const std::string& ip) {
  int count = 0;
  const Owned<ibv_device*> devices(ibv_get_device_list(&count));
  if (devices == nullptr || count == 0) {
    return absl::UnavailableError(
        "this machine shows no RDMA device; load the NIC's RDMA driver, install ibverbs-providers "
        "(rdma-core 32 or later), "
        "and give a container /dev/infiniband");
  }
  std::string tried;
  for (ibv_device* device : absl::MakeSpan(devices.get(), count)) {
    absl::StrAppend(&tried, tried.empty() ? "" : ", ", ibv_get_device_name(device));
    Owned<ibv_context> context(ibv_open_device(device));
    if (context == nullptr) {
      absl::StrAppend(&tried, " (which cannot be opened; check the rights to /dev/infiniband)");
      continue;
    }
    std::shared_ptr<Nic> nic(new Nic(std::move(context)));
    if (!nic->FindGid(ip)) continue;
    RETURN_IF_ERROR(nic->SetUp());
    return nic;
  }
  return absl::UnavailableError(
      absl::StrCat("no RDMA device has a RoCE v2 GID for ", ip, " among ", tried,
                   "; give the address to an interface that `rdma link` lists"));
}

absl::Status Nic::SetUp() {
  if (const int error = ibv_query_device(context(), &limits_)) {
    return Error(error, "tell its limits");
  }
  domain_.reset(ibv_alloc_pd(context()));
  if (domain_ == nullptr) return Error(errno, "create a protection domain");
  return SetNonBlocking(context_->async_fd);
}

std::optional<ibv_gid_entry> Nic::FindGid(const std::string& ip) const {
  const std::optional<ibv_gid> wanted = GidOf(ip);
  if (!wanted) return std::nullopt;
  std::vector<ibv_gid_entry> table(kMaxGids);
  table.resize(std::max<ssize_t>(0, ibv_query_gid_table(context(), table.data(), table.size(), 0)));
  for (const ibv_gid_entry& entry : table) {
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
        std::memcmp(entry.gid.raw, wanted->raw, sizeof(wanted->raw)) == 0) {
      return entry;
    }
  }
  return std::nullopt;
}

absl::Status Nic::Error(int error, absl::string_view action) const {
  const absl::Status cause =
      absl::ErrnoToStatus(error, absl::StrCat("RDMA device ", name(), " cannot ", action));
  // Queues count against the limit too.
  const auto limit = error == ENOMEM || error == EPERM ? base::LockedMemoryLimit() : std::nullopt;
  if (!limit) return absl::UnavailableError(cause.message());
  return absl::ResourceExhaustedError(
      absl::StrCat(cause.message(), "; ", LockedMemoryAdvice(*limit)));
}

absl::StatusOr<Owned<ibv_mr>> Nic::Pin(void* data, size_t bytes, unsigned access) {
  Owned<ibv_mr> region(ibv_reg_mr(domain(), data, bytes, access));
  if (region != nullptr) return region;
  const int error = errno;
  return Error(error, absl::StrCat("register ", bytes, " bytes"));
}

absl::StatusOr<MemoryDirectory::Registration> Nic::Register(std::byte* data, size_t bytes) {
  struct Pinned {
    std::shared_ptr<Nic> nic;
    Owned<ibv_mr> region;
  };
  // Only a completion says that bytes have landed, so their order is free. A NIC may ignore that.
  constexpr unsigned kAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;
  auto pinned = std::make_shared<Pinned>(Pinned{shared_from_this()});
  ASSIGN_OR_RETURN(pinned->region, Pin(data, bytes, kAccess));
  return MemoryDirectory::Registration{pinned->region->lkey, pinned->region->rkey, pinned};
}

void Nic::Subscribe(const void* key, Subscriber subscriber) {
  const base::Lock lock(mutex_);
  subscribers_[key] = std::move(subscriber);
}

void Nic::Unsubscribe(const void* key) {
  const base::Lock lock(mutex_);
  subscribers_.erase(key);
}

bool Nic::DispatchEvents() {
  ibv_async_event event{};
  while (ibv_get_async_event(context(), &event) == 0) {
    Dispatch(event);
    // Destroying the event's object waits for this.
    ibv_ack_async_event(&event);
    if (event.event_type == IBV_EVENT_DEVICE_FATAL) return false;
  }
  if (errno == EAGAIN || errno == EINTR) return true;
  Dispatch({.event_type = IBV_EVENT_DEVICE_FATAL});
  return false;
}

void Nic::Dispatch(const ibv_async_event& event) {
  const base::Lock lock(mutex_);
  for (const auto& [key, subscriber] : subscribers_) {
    if (!Concerns(event, subscriber)) continue;
    subscriber.on_failure(absl::UnavailableError(
        absl::StrCat("RDMA device ", name(), " reports: ", ibv_event_type_str(event.event_type))));
  }
}

std::vector<MemoryDirectory::Lease> LeaseAll(MemoryDirectory& directory, Nic& nic,
                                             const Spans& spans) {
  std::vector<MemoryDirectory::Lease> leases;
  for (const Span& span : spans) {
    if (!leases.empty() && leases.back().Covers(span)) continue;
    std::optional<MemoryDirectory::Lease> lease = directory.Find(nic, span.memory);
    if (!lease) return {};
    leases.push_back(*std::move(lease));
  }
  return leases;
}

}  // namespace npulink::driver::roce
