#include "driver/roce/queue_pair.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver::roce {
namespace {

// A packet begins with the credit that it returns.
using Credit = uint32_t;
constexpr size_t kPacketBytes = 32 << 10;
constexpr uint32_t kMostPackets = 32;
constexpr uint32_t kLeastPackets = 4;
constexpr int kMostDepth = 512;
constexpr int kMostEntries = 8;
// The answer to a read is one burst, which the reader cannot slow down. Longer ones overflow the
// queues on their way.
constexpr uint32_t kMostReadBytes = 128 << 10;
constexpr uint64_t kReceiveMark = uint64_t{1} << 63;

// Soft-RoCE takes 7 retries to mean that it never gives up.
constexpr uint8_t kRetries = 6;
// This stands for 0.64 ms. Credit keeps a receiver from ever being unready.
constexpr uint8_t kUnreadyPause = 12;
constexpr uint8_t kHopLimit = 64;

// Each attempt waits for 4096 ns times a power of two. This gives the least that fills the budget.
uint8_t AckTimeoutFor(std::chrono::nanoseconds budget) {
  uint8_t exponent = 1;
  while ((kRetries + 1) * (int64_t{4096} << exponent) < budget.count()) ++exponent;
  return exponent;
}

uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

void QueuePair::Unmap::operator()(char* data) const { munmap(data, bytes); }

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::Create(
    std::shared_ptr<Nic> nic, const std::string& local_ip, const NetworkOptions& network,
    const std::function<void(absl::Status)>& on_failure) {
  std::unique_ptr<QueuePair> self(new QueuePair(std::move(nic)));
  self->own_.read_queues = network.roce_queue_pairs;
  self->queues_.resize(kReads + network.roce_queue_pairs);
  self->ack_timeout_ = AckTimeoutFor(network.roce_retry_budget);
  RETURN_IF_ERROR(self->FindPath(local_ip, network));
  RETURN_IF_ERROR(self->CreateQueues());
  RETURN_IF_ERROR(self->CreateBuffers());
  for (const Queue& queue : self->queues_) {
    self->nic_->Subscribe(
        &queue, {self->path_.port_num, queue.pair.get(), self->completions_.get(), on_failure});
  }
  return self;
}

QueuePair::~QueuePair() {
  for (const Queue& queue : queues_) nic_->Unsubscribe(&queue);
}

absl::Status QueuePair::FindPath(const std::string& local_ip, const NetworkOptions& network) {
  const std::optional<ibv_gid_entry> gid = nic_->FindGid(local_ip);
  if (!gid) {
    return absl::UnavailableError(
        absl::StrCat("RDMA device ", nic_->name(), " no longer has the address ", local_ip));
  }
  path_ = {.grh = {.sgid_index = static_cast<uint8_t>(gid->gid_index),
                   .hop_limit = kHopLimit,
                   .traffic_class = network.roce_traffic_class},
           .sl = network.roce_service_level,
           .is_global = 1,
           .port_num = static_cast<uint8_t>(gid->port_num)};
  ibv_port_attr port{};
  if (const int error = ibv_query_port(nic_->context(), path_.port_num, &port)) {
    return nic_->Error(error, "tell the state of its port");
  }
  if (port.state != IBV_PORT_ACTIVE) {
    return absl::UnavailableError(
        absl::StrCat("port ", gid->port_num, " of RDMA device ", nic_->name(), " is down"));
  }
  std::ranges::copy(gid->gid.raw, own_.gid.begin());
  own_.mtu = port.active_mtu;
  own_.max_read_bytes = std::min(port.max_msg_sz, kMostReadBytes);
  return absl::OkStatus();
}

absl::Status QueuePair::CreateQueues() {
  const ibv_device_attr& limits = nic_->limits();
  depth_ =
      std::min({kMostDepth, limits.max_qp_wr, limits.max_cqe / static_cast<int>(queues_.size())});
  max_entries_ = std::max(1, std::min({kMostEntries, limits.max_sge, limits.max_sge_rd}));
  own_.packets = std::min<uint32_t>(kMostPackets, depth_ / 2);
  own_.reads_served_at_once = std::min(limits.max_qp_rd_atom, int{UINT8_MAX});
  // Requests point at each other and at the entries, so neither list may move.
  chain_.reserve(depth_);
  entries_.reserve(depth_ * max_entries_);

  channel_.reset(ibv_create_comp_channel(nic_->context()));
  if (channel_ == nullptr) return nic_->Error(errno, "create a completion channel");
  RETURN_IF_ERROR(SetNonBlocking(channel_->fd));
  completions_.reset(ibv_create_cq(nic_->context(), own_.read_queues * depth_ + 2 * own_.packets,
                                   nullptr, channel_.get(), 0));
  if (completions_ == nullptr) return nic_->Error(errno, "create a completion queue");
  // The number is random, so that stray packets of an earlier pair with the same number do not fit.
  own_.first_sequence = std::random_device()() & 0xFFFFFF;
  RETURN_IF_ERROR(CreateQueue(kPackets, {.max_send_wr = own_.packets,
                                         .max_recv_wr = own_.packets,
                                         .max_send_sge = 1,
                                         .max_recv_sge = 1}));
  for (Use use = kReads; use < queues_.size(); ++use) {
    RETURN_IF_ERROR(CreateQueue(use, {.max_send_wr = depth_,
                                      .max_recv_wr = 1,
                                      .max_send_sge = static_cast<uint32_t>(max_entries_),
                                      .max_recv_sge = 1}));
  }
  return absl::OkStatus();
}

absl::Status QueuePair::CreateQueue(Use use, const ibv_qp_cap& capacity) {
  ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                          .recv_cq = completions_.get(),
                          .cap = capacity,
                          .qp_type = IBV_QPT_RC};
  Owned<ibv_qp>& pair = queues_[use].pair;
  pair.reset(ibv_create_qp(nic_->domain(), &wanted));
  if (pair == nullptr) return nic_->Error(errno, "create a queue pair");
  own_.numbers[use] = pair->qp_num;

  ibv_qp_attr state{.qp_state = IBV_QPS_INIT,
                    .qp_access_flags = use >= kReads ? uint32_t{IBV_ACCESS_REMOTE_READ} : 0,
                    .port_num = path_.port_num};
  const int error = ibv_modify_qp(
      pair.get(), &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  return error == 0 ? absl::OkStatus() : nic_->Error(error, "set up a queue pair");
}

absl::Status QueuePair::CreateBuffers() {
  const size_t bytes = 2 * own_.packets * kPacketBytes + 2;
  void* const data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot allocate buffers for RDMA");
  buffers_ = {static_cast<char*>(data), Unmap{bytes}};
  ASSIGN_OR_RETURN(buffers_region_, nic_->Pin(data, bytes, IBV_ACCESS_LOCAL_WRITE));
  char* const beacon = Buffer(2 * own_.packets);
  ASSIGN_OR_RETURN(beacon_region_, nic_->Pin(beacon, 1, IBV_ACCESS_REMOTE_READ));
  own_.beacon_address = AddressOf(beacon);
  own_.beacon_key = beacon_region_->rkey;
  for (uint64_t index = 0; index < own_.packets; ++index) RETURN_IF_ERROR(PostReceive(index));
  return absl::OkStatus();
}

char* QueuePair::Buffer(size_t index) const { return buffers_.get() + index * kPacketBytes; }

std::string QueuePair::Describe() const {
  static_assert(std::has_unique_object_representations_v<Card>);
  return {reinterpret_cast<const char*>(&own_), sizeof(own_)};
}

absl::Status QueuePair::Connect(absl::string_view remote_description) {
  if (remote_description.size() == sizeof(other_)) {
    std::memcpy(&other_, remote_description.data(), sizeof(other_));
  }
  if (other_.packets < kLeastPackets || other_.packets > kMostPackets || other_.mtu < IBV_MTU_256 ||
      other_.max_read_bytes < kPacketBytes || other_.reads_served_at_once == 0 ||
      other_.read_queues == 0) {
    return absl::InternalError("the peer's description of its RDMA queue pair is malformed");
  }
  credit_ = other_.packets;
  std::ranges::copy(other_.gid, path_.grh.dgid.raw);
  for (Use use = kPackets; use < kReads + read_queues(); ++use) RETURN_IF_ERROR(ConnectQueue(use));
  return absl::OkStatus();
}

uint64_t QueuePair::completed_reads() const {
  uint64_t sum = 0;
  for (size_t queue = 0; queue < read_queues(); ++queue) sum += completed(queue);
  return sum;
}

absl::Status QueuePair::ConnectQueue(Use use) {
  ibv_qp* const pair = queues_[use].pair.get();
  const auto reads_at_once = std::min<int64_t>(
      {nic_->limits().max_qp_init_rd_atom, other_.reads_served_at_once, UINT8_MAX});
  ibv_qp_attr state{.qp_state = IBV_QPS_RTR,
                    .path_mtu = static_cast<ibv_mtu>(std::min(own_.mtu, other_.mtu)),
                    .rq_psn = other_.first_sequence,
                    .sq_psn = own_.first_sequence,
                    .dest_qp_num = other_.numbers[use],
                    .ah_attr = path_,
                    .max_rd_atomic = static_cast<uint8_t>(reads_at_once),
                    .max_dest_rd_atomic = static_cast<uint8_t>(own_.reads_served_at_once),
                    .min_rnr_timer = kUnreadyPause,
                    .timeout = ack_timeout_,
                    .retry_cnt = kRetries,
                    .rnr_retry = kRetries};
  int error = ibv_modify_qp(pair, &state,
                            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (error != 0) return nic_->Error(error, "reach the peer's address");
  state.qp_state = IBV_QPS_RTS;
  error = ibv_modify_qp(pair, &state,
                        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                            IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  return error == 0 ? absl::OkStatus() : nic_->Error(error, "start a queue pair");
}

absl::Status QueuePair::PostReceive(uint64_t index) {
  ibv_sge entry{AddressOf(Buffer(index)), kPacketBytes, buffers_region_->lkey};
  ibv_recv_wr request{.wr_id = kReceiveMark | index, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(queues_[kPackets].pair.get(), &request, &refused);
  return error == 0 ? absl::OkStatus() : nic_->Error(error, "post a receive buffer");
}

ibv_send_wr& QueuePair::AddRequest(Use use) {
  ibv_send_wr* const previous = chain_.empty() ? nullptr : &chain_.back();
  ibv_send_wr& request = chain_.emplace_back();
  if (previous != nullptr) previous->next = &request;
  request.wr_id = ++queues_[use].posted;
  request.opcode = use >= kReads ? IBV_WR_RDMA_READ : IBV_WR_SEND;
  request.sg_list = entries_.data() + entries_.size();
  return request;
}

void QueuePair::AddEntry(const ibv_sge& entry) {
  entries_.push_back(entry);
  ++chain_.back().num_sge;
}

absl::Status QueuePair::PostChain(Use use) {
  if (chain_.empty()) return absl::OkStatus();
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(queues_[use].pair.get(), chain_.data(), &refused);
  chain_.clear();
  entries_.clear();
  return error == 0 ? absl::OkStatus() : nic_->Error(error, "post work");
}

absl::Status QueuePair::Send(absl::FunctionRef<size_t(absl::Span<char>)> fill) {
  const Queue& queue = queues_[kPackets];
  while (credit_ > 0 && queue.posted - queue.completed < own_.packets) {
    char* const packet = Buffer(own_.packets + queue.posted % own_.packets);
    // The last credit is kept for returning credit, or both ends could wait for each other.
    const size_t size =
        credit_ > 1 ? fill({packet + sizeof(Credit), kPacketBytes - sizeof(Credit)}) : 0;
    if (size == 0 && credit_owed_ < own_.packets / 2) break;
    const Credit returned = std::exchange(credit_owed_, 0);
    std::memcpy(packet, &returned, sizeof(returned));
    --credit_;
    ibv_send_wr& request = AddRequest(kPackets);
    AddEntry(
        {AddressOf(packet), static_cast<uint32_t>(sizeof(Credit) + size), buffers_region_->lkey});
    if (queue.posted % std::max(1U, own_.packets / 4) == 0) request.send_flags = IBV_SEND_SIGNALED;
  }
  return PostChain(kPackets);
}

absl::Status QueuePair::Read(size_t queue, absl::Span<Stretch>& stretches) {
  const auto room = [&] { return depth_ - (posted(queue) - completed(queue)); };
  if (room() < 2) return absl::OkStatus();
  const uint32_t most = std::min(own_.max_read_bytes, other_.max_read_bytes);
  uint32_t request_bytes = 0;
  while (!stretches.empty()) {
    Stretch& next = stretches.front();
    const bool continues = !chain_.empty() && chain_.back().num_sge < max_entries_ &&
                           request_bytes < most && chain_.back().wr.rdma.rkey == next.remote_key &&
                           chain_.back().wr.rdma.remote_addr + request_bytes == next.remote_address;
    if (!continues) {
      if (room() == 1) break;
      AddRequest(kReads + queue).wr.rdma = {next.remote_address, next.remote_key};
      request_bytes = 0;
    }
    const uint32_t step = std::min(next.local.length, most - request_bytes);
    AddEntry({next.local.addr, step, next.local.lkey});
    request_bytes += step;
    next.local.addr += step;
    next.local.length -= step;
    next.remote_address += step;
    if (next.local.length == 0) stretches.remove_prefix(1);
  }
  // Soft-RoCE may report success for the read at which a queue pair breaks, but fails all later
  // ones. So only a further read, of the beacon, vouches for the chain.
  ibv_send_wr& last = AddRequest(kReads + queue);
  last.wr.rdma = {other_.beacon_address, other_.beacon_key};
  last.send_flags = IBV_SEND_SIGNALED;
  AddEntry({own_.beacon_address + 1, 1, buffers_region_->lkey});
  return PostChain(kReads + queue);
}

absl::Status QueuePair::Probe() {
  absl::Span<Stretch> nothing;
  return Read(0, nothing);
}

void QueuePair::Fetch() {
  if (fetched_count_ != 0) return;
  fetched_count_ = ibv_poll_cq(completions_.get(), fetched_.size(), fetched_.data());
}

absl::StatusOr<bool> QueuePair::Poll(absl::FunctionRef<absl::Status(absl::string_view)> receive) {
  Fetch();
  const int count = std::exchange(fetched_count_, 0);
  if (count < 0) return nic_->Error(EIO, "report completions");
  for (const ibv_wc& completion : absl::MakeSpan(fetched_.data(), count)) {
    if (completion.status != IBV_WC_SUCCESS) {
      return absl::UnavailableError(absl::StrCat("the connection on RDMA device ", nic_->name(),
                                                 " broke: ", ibv_wc_status_str(completion.status)));
    }
    if ((completion.wr_id & kReceiveMark) == 0) {
      const auto use = std::ranges::find(own_.numbers, completion.qp_num) - own_.numbers.begin();
      queues_.at(use).completed = completion.wr_id;
      continue;
    }
    const uint64_t index = completion.wr_id & ~kReceiveMark;
    Credit returned = 0;
    std::memcpy(&returned, Buffer(index), sizeof(returned));
    if (completion.byte_len < sizeof(Credit) || returned > other_.packets - credit_) {
      return absl::InternalError("the peer sent a malformed RDMA packet");
    }
    credit_ += returned;
    RETURN_IF_ERROR(
        receive({Buffer(index) + sizeof(Credit), completion.byte_len - sizeof(Credit)}));
    RETURN_IF_ERROR(PostReceive(index));
    ++credit_owed_;
  }
  return count > 0;
}

bool QueuePair::Arm() {
  if (!std::exchange(armed_, true) && ibv_req_notify_cq(completions_.get(), 0) != 0) {
    fetched_count_ = -1;
  }
  // What completed before the request wakes nobody.
  Fetch();
  return fetched_count_ == 0;
}

void QueuePair::TakeWakeUps() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  armed_ = false;
}

}  // namespace npulink::driver::roce
