#include "tests/bench/ucx_mover.h"

#include <poll.h>
#include <ucp/api/ucp.h>

#include <cstdlib>
#include <map>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

constexpr int kMostInFlight = 256;

absl::Status FromUcx(ucs_status_t status) {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("UCX: ", ucs_status_string(status)));
}

// UCX reads its transports' settings from the environment whenever it opens one.
class Settings {
 public:
  Settings(const Party& party, bool tuned) {
    const bool tcp = party.scenario.transport == Transport::kTcp;
    variables_ = {
        {"UCX_TLS", tcp ? "tcp" : "sm,self"},
        {"UCX_NET_DEVICES", absl::StartsWith(party.ip(party.side), "127.") ? "lo" : "cable"}};
    if (tuned && tcp) {
      variables_.insert({{"UCX_TCP_TX_SEG_SIZE", "256k"}, {"UCX_TCP_RX_SEG_SIZE", "1m"}});
    } else if (tuned) {
      variables_.emplace("UCX_PROTO_ENABLE", "y");
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment now.
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }

  ~Settings() {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::string> variables_;
};

class UcxMover final : public Mover {
 public:
  template <bool kTuned>
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    const Settings settings(party, kTuned);
    auto mover = std::make_unique<UcxMover>(party);
    RETURN_IF_ERROR(mover->Connect());
    RETURN_IF_ERROR(mover->ShareMemory());
    return mover;
  }

  explicit UcxMover(const Party& party) : party_(party) {}

  const Pool* own_pool() const override { return own_pool_ ? &*own_pool_ : nullptr; }

  absl::Status Move(const BlockTable& table) override {
    const bool push = party_.scenario.operation == Operation::kPush;
    if ((party_.side == Side::kPrefill) != push) return Serve();

    const ucp_request_param_t param{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb = {.send = OnDone},
        .user_data = this};
    for (size_t index = 0; index < remote_.size(); ++index) {
      const Pool::Tensor& tensor = pool().tensors()[index];
      const auto& [base, key] = remote_[index];
      const size_t bytes = tensor.block_bytes;
      for (size_t i = 0; i < table.source.size(); ++i) {
        const uint64_t from = table.source[i];
        const uint64_t to = table.destination[i];
        Track(push ? ucp_put_nbx(end_, tensor.block(from), bytes, base + to * bytes, key.get(),
                                 &param)
                   : ucp_get_nbx(end_, tensor.block(to), bytes, base + from * bytes, key.get(),
                                 &param));
        while (in_flight_ >= kMostInFlight) ucp_worker_progress(worker_.get());
      }
    }
    if (push) Track(ucp_ep_flush_nbx(end_, &param));
    while (in_flight_ > 0) ucp_worker_progress(worker_.get());
    RETURN_IF_ERROR(party_.peer.Send(true));
    return FromUcx(failure_);
  }

 private:
  struct Tensor {
    uint64_t address = 0;
    FixedText<1024> key;
  };

  const Pool& pool() const { return own_pool_ ? *own_pool_ : party_.pool; }

  template <typename Message>
  absl::StatusOr<Message> Swap(const Message& own) const {
    RETURN_IF_ERROR(party_.peer.Send(own));
    return party_.peer.Receive<Message>();
  }

  absl::Status Connect() {
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_RMA};
    ucp_context_h context = nullptr;
    RETURN_IF_ERROR(FromUcx(ucp_init(&features, nullptr, &context)));
    context_.reset(context, ucp_cleanup);
    const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_worker_h worker = nullptr;
    RETURN_IF_ERROR(FromUcx(ucp_worker_create(context, &threading, &worker)));
    worker_.reset(worker, ucp_worker_destroy);

    ucp_address_t* address = nullptr;
    size_t bytes = 0;
    RETURN_IF_ERROR(FromUcx(ucp_worker_get_address(worker, &address, &bytes)));
    const FixedText<4096> own({reinterpret_cast<const char*>(address), bytes});
    ucp_worker_release_address(worker, address);
    ASSIGN_OR_RETURN(const auto other, Swap(own));
    const ucp_ep_params_t to{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = reinterpret_cast<const ucp_address_t*>(other.view().data())};
    return FromUcx(ucp_ep_create(worker, &to, &end_));
  }

  // With no address, UCX allocates it.
  absl::StatusOr<std::shared_ptr<std::byte>> Map(std::byte* address, size_t bytes) {
    const ucp_mem_map_params_t wanted{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = address,
        .length = bytes,
        .flags = address == nullptr ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0};
    ucp_mem_h memory = nullptr;
    RETURN_IF_ERROR(FromUcx(ucp_mem_map(context_.get(), &wanted, &memory)));
    mapped_.emplace_back(
        memory, [context = context_](ucp_mem_h own) { ucp_mem_unmap(context.get(), own); });
    ucp_mem_attr_t place{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    RETURN_IF_ERROR(FromUcx(ucp_mem_query(memory, &place)));
    return std::shared_ptr<std::byte>(mapped_.back(), static_cast<std::byte*>(place.address));
  }

  absl::Status ShareMemory() {
    const Workload& workload = party_.scenario.workload;
    if (party_.scenario.memory == Memory::kDevice) {
      ASSIGN_OR_RETURN(own_pool_, Pool::Create(workload, party_.side, [this](size_t bytes) {
                         return Map(nullptr, bytes);
                       }));
    } else {
      for (const Pool::Tensor& tensor : pool().tensors()) {
        RETURN_IF_ERROR(Map(tensor.block(0), tensor.block_bytes * workload.pool_blocks).status());
      }
    }
    for (size_t index = 0; index < mapped_.size(); ++index) {
      void* packed = nullptr;
      size_t bytes = 0;
      RETURN_IF_ERROR(
          FromUcx(ucp_rkey_pack(context_.get(), mapped_[index].get(), &packed, &bytes)));
      const Tensor own{reinterpret_cast<uintptr_t>(pool().tensors()[index].block(0)),
                       FixedText<1024>({static_cast<const char*>(packed), bytes})};
      ucp_rkey_buffer_release(packed);
      ASSIGN_OR_RETURN(const Tensor other, Swap(own));
      ucp_rkey_h key = nullptr;
      RETURN_IF_ERROR(FromUcx(ucp_ep_rkey_unpack(end_, other.key.view().data(), &key)));
      remote_.emplace_back(other.address, std::shared_ptr<ucp_rkey>(key, ucp_rkey_destroy));
    }
    return absl::OkStatus();
  }

  // Until the other party is done. Where that one maps the memory, there is no need to spin.
  absl::Status Serve() {
    const bool idle = party_.scenario.transport == Transport::kShm && own_pool_.has_value();
    pollfd word{.fd = party_.peer.fd(), .events = POLLIN};
    while (poll(&word, 1, idle ? 1 : 0) == 0) {
      for (int turn = 0; turn < 64; ++turn) ucp_worker_progress(worker_.get());
    }
    return party_.peer.Receive<bool>().status();
  }

  void Track(ucs_status_ptr_t request) {
    if (UCS_PTR_IS_ERR(request)) failure_ = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) ++in_flight_;
  }

  static void OnDone(void* request, ucs_status_t status, void* mover) {
    auto& self = *static_cast<UcxMover*>(mover);
    --self.in_flight_;
    if (status != UCS_OK) self.failure_ = status;
    ucp_request_free(request);
  }

  const Party& party_;
  std::shared_ptr<ucp_context> context_;
  // By tensor, as is `remote_`.
  std::vector<std::shared_ptr<ucp_mem>> mapped_;
  std::optional<Pool> own_pool_;
  std::shared_ptr<ucp_worker> worker_;
  // It goes with the worker.
  ucp_ep_h end_ = nullptr;
  std::vector<std::pair<uint64_t, std::shared_ptr<ucp_rkey>>> remote_;
  int in_flight_ = 0;
  ucs_status_t failure_ = UCS_OK;
};

}  // namespace

const Contender kUcx = {"ucx", UcxMover::Open<false>};
const Contender kTunedUcx = {"ucx-tuned", UcxMover::Open<true>};

}  // namespace npulink::harness
