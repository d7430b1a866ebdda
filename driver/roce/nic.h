// An open RDMA device: its context, its one protection domain and its asynchronous events.

#ifndef NPULINK_DRIVER_ROCE_NIC_H_
#define NPULINK_DRIVER_ROCE_NIC_H_

#include <infiniband/verbs.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/memory_directory.h"
#include "proto/base/mutex.h"

namespace npulink::driver::roce {

struct VerbsDeleter {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, VerbsDeleter>;

absl::Status SetNonBlocking(int fd);

// Fails if this process may pin too little memory for RDMA to be of use.
absl::Status CheckLockedMemoryLimit();

// Any thread may use the object.
class Nic final : public MemoryDirectory::Registrar, public std::enable_shared_from_this<Nic> {
 public:
  struct Subscriber {
    uint32_t port = 0;
    const ibv_qp* pair = nullptr;
    const ibv_cq* completions = nullptr;
    // Runs on the thread that dispatches, and must not call the Nic.
    std::function<void(absl::Status)> on_failure;
  };

  // Opens the device that has a RoCE v2 GID for the address.
  static absl::StatusOr<std::shared_ptr<Nic>> OpenFor(const std::string& ip);

  // The entry may move, or be gone for a time, when the interface is set up again.
  std::optional<ibv_gid_entry> FindGid(const std::string& ip) const;

  absl::StatusOr<Owned<ibv_mr>> Pin(void* data, size_t bytes, unsigned access);
  // Peers may read it, and never write it.
  absl::StatusOr<MemoryDirectory::Registration> Register(std::byte* data, size_t bytes) override;

  void Subscribe(const void* key, Subscriber subscriber);
  void Unsubscribe(const void* key);
  // When the context's async_fd is readable. False if the device is gone for good.
  bool DispatchEvents();

  // `error` is an errno value.
  absl::Status Error(int error, absl::string_view action) const;

  std::string name() const { return ibv_get_device_name(context_->device); }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_device_attr& limits() const { return limits_; }

 private:
  explicit Nic(Owned<ibv_context> context) : context_(std::move(context)) {}

  absl::Status SetUp();
  void Dispatch(const ibv_async_event& event);

  const Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  ibv_device_attr limits_{};
  base::Mutex mutex_;
  std::map<const void*, Subscriber> subscribers_ ABSL_GUARDED_BY(mutex_);
};

// Leases on the memory of all the spans, in their order, with one for each run of spans in the same
// memory. Empty if any of it is not registered.
std::vector<MemoryDirectory::Lease> LeaseAll(MemoryDirectory& directory, Nic& nic,
                                             const Spans& spans);

}  // namespace npulink::driver::roce

#endif  // NPULINK_DRIVER_ROCE_NIC_H_
