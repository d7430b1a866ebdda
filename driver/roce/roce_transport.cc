#include "driver/roce/roce_transport.h"

#include <sys/epoll.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "driver/roce/chunk_reader.h"
#include "driver/roce/chunk_server.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace roce {
namespace {

// A queue pair is not told when the other one goes, so a lane that has fallen quiet probes it.
constexpr std::chrono::milliseconds kProbePeriod{500};
// Cancelled reads are given up after this many checks in a row without a completion. Counting them
// keeps a pause of this process from looking like a dead rail.
constexpr std::chrono::milliseconds kDrainCheckPeriod{50};
constexpr int kDrainChecks = 8;

class RoceLane final : public Lane, EventLoop::Poller {
 public:
  RoceLane(EventLoop& loop, Listener& listener, MemoryDirectory& memory, std::shared_ptr<Nic> nic)
      : loop_(loop),
        listener_(listener),
        nic_(std::move(nic)),
        reader_(std::in_place, memory, *nic_, outbox_, listener),
        server_(std::in_place, memory, *nic_, outbox_) {}

  ~RoceLane() override {
    *alive_ = false;
    loop_.Deactivate(this);
    Close();
  }

  absl::Status Open(const std::string& local_ip, const NetworkOptions& network) {
    auto on_failure = [this, &loop = loop_, alive = alive_](absl::Status reason) {
      loop.Post([this, alive, reason = std::move(reason)] {
        if (*alive) Note(reason);
      });
    };
    ASSIGN_OR_RETURN(pair_, QueuePair::Create(nic_, local_ip, network, on_failure));
    description_ = pair_->Describe();
    ASSIGN_OR_RETURN(watch_, loop_.WatchFd(pair_->wake_fd(), EPOLLIN, [this](uint32_t) {
      pair_->TakeWakeUps();
      loop_.Activate(this);
    }));
    return absl::OkStatus();
  }

  std::string Describe() const override { return description_; }

  void Connect(absl::string_view remote_description) override {
    if (state_ != State::kOpening) return;
    state_ = State::kConnected;
    Note(pair_->Connect(remote_description));
  }

  uint32_t max_chunk_bytes() const override { return kMaxChunkBytes; }

  void Send(absl::string_view message) override {
    if (Wake()) outbox_.Add({Record::Kind::kMessage}, message);
  }

  void Read(const Chunk& chunk, Window destination) override {
    if (Wake()) reader_->Ask(chunk, std::move(destination));
  }

  void Serve(const Chunk& chunk, Window source) override {
    if (Wake()) server_->Serve(chunk, std::move(source));
  }

  void CancelReads(uint64_t transfer) override {
    if (!Wake()) return;
    reader_->Cancel(transfer);
    if (!drain_check_) CheckDrain(pair_->completed_reads(), 0);
  }

  void CancelServes(uint64_t transfer) override {
    if (Wake()) server_->Cancel(transfer);
  }

 private:
  enum class State : uint8_t { kOpening, kConnected, kUp, kDown };

  // The result is false if the lane is down.
  bool Wake() {
    if (state_ == State::kDown) return false;
    stirred_ = true;
    loop_.Activate(this);
    return true;
  }

  void Note(const absl::Status& result) {
    trouble_.Update(result);
    Wake();
  }

  void Close() {
    probe_.reset();
    drain_check_.reset();
    watch_.reset();
    // This is the fence, so the windows go after it.
    pair_.reset();
    state_ = State::kDown;
    reader_.reset();
    server_.reset();
  }

  bool Poll() override {
    if (state_ == State::kDown) return false;
    bool busy = std::exchange(stirred_, false);
    if (trouble_.ok() && state_ == State::kConnected) {
      state_ = State::kUp;
      listener_.OnUp();
    }
    if (trouble_.ok() && state_ == State::kUp) trouble_.Update(Pump(busy));
    if (trouble_.ok()) return busy;
    Close();
    listener_.OnDown(trouble_);
    return true;
  }

  bool Rest() override {
    return state_ == State::kDown || (!stirred_ && (state_ != State::kUp || pair_->Arm()));
  }

  absl::Status Pump(bool& busy) {
    bool traffic = busy;
    ASSIGN_OR_RETURN(const bool completions, pair_->Poll([&](absl::string_view packet) {
      traffic = true;
      return Receive(packet);
    }));
    busy |= completions;
    if (!busy) return absl::OkStatus();
    reader_->Retire(*pair_);
    RETURN_IF_ERROR(pair_->Send([this](absl::Span<char> room) { return server_->Fill(room); }));
    RETURN_IF_ERROR(reader_->PostReads(*pair_));
    if (traffic && !probe_) ArmProbe();
    loop_.StayAwake();
    return absl::OkStatus();
  }

  absl::Status Receive(absl::string_view packet) {
    while (!packet.empty()) {
      Record record;
      if (packet.size() < sizeof(record)) return MalformedRecord();
      std::memcpy(static_cast<void*>(&record), packet.data(), sizeof(record));
      packet.remove_prefix(sizeof(record));
      if (record.body_bytes > std::min(packet.size(), kMaxMessageBytes - parts_.size())) {
        return MalformedRecord();
      }
      const absl::string_view body = packet.substr(0, record.body_bytes);
      packet.remove_prefix(body.size());
      if (record.kind != Record::Kind::kPart && parts_.empty()) {
        RETURN_IF_ERROR(Handle(record, body));
        continue;
      }
      parts_.append(body.data(), body.size());
      if (record.kind != Record::Kind::kPart) {
        RETURN_IF_ERROR(Handle(record, std::exchange(parts_, {})));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Handle(const Record& record, absl::string_view body) {
    using enum Record::Kind;
    switch (record.kind) {
      case kMessage:
        listener_.OnMessage(body);
        return absl::OkStatus();
      case kAsk:
      case kAskCopy:
        if (record.number == 0 || record.number > kMaxChunkBytes) break;
        if (record.kind == kAsk) server_->MayLend(record);
        listener_.OnRead({record.transfer, record.offset, static_cast<uint32_t>(record.number)});
        return absl::OkStatus();
      case kData:
        return reader_->OnData(record, body);
      case kGrant:
        return reader_->OnGrant(record, body);
      case kDone:
        return server_->OnDone(record);
      case kHeld:
      case kSpoiled:
        reader_->OnVerdict(record);
        return absl::OkStatus();
      case kPart:
        break;
    }
    return MalformedRecord();
  }

  // An idle lane is probed once, and then sets no timer.
  void ArmProbe() {
    probe_ = loop_.After(kProbePeriod, [this] {
      probe_.reset();
      if (const absl::Status failure = pair_->Probe(); !failure.ok()) return Note(failure);
      loop_.Activate(this);
      if (!reader_->idle() || !server_->idle() || !outbox_.empty()) ArmProbe();
    });
  }

  void CheckDrain(uint64_t completed_before, int fruitless_checks) {
    drain_check_.reset();
    if (!reader_->draining()) return;
    const uint64_t completed = pair_->completed_reads();
    if (completed != completed_before) fruitless_checks = 0;
    if (fruitless_checks == kDrainChecks) {
      return Note(absl::UnavailableError(
          absl::StrCat("cancelled reads on RDMA device ", nic_->name(), " did not drain")));
    }
    drain_check_ = loop_.After(kDrainCheckPeriod, [this, completed, fruitless_checks] {
      CheckDrain(completed, fruitless_checks + 1);
    });
  }

  EventLoop& loop_;
  Listener& listener_;
  const std::shared_ptr<Nic> nic_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  State state_ = State::kOpening;
  absl::Status trouble_;
  // There may be something to do although nothing has completed.
  bool stirred_ = false;
  std::string description_;
  std::string parts_;
  Outbox outbox_;

  // All of these go when the lane is down.
  std::optional<ChunkReader> reader_;
  std::optional<ChunkServer> server_;
  std::unique_ptr<QueuePair> pair_;
  EventLoop::Watch watch_;
  std::optional<Timer> probe_;
  std::optional<Timer> drain_check_;
};

class RoceTransport final : public Transport {
 public:
  explicit RoceTransport(const TransportContext& context)
      : loop_(context.loop), memory_(context.memory), network_(context.network) {}

  ~RoceTransport() override {
    for (const auto& [nic, watch] : watches_) memory_.Detach(*nic);
  }

  absl::Status Prepare(const std::string& local_ip) override {
    if (NicAt(local_ip) != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::shared_ptr<Nic> nic, FindOrOpen(local_ip));
    const base::Lock lock(mutex_);
    nics_[local_ip] = nic;
    return absl::OkStatus();
  }

  uint32_t max_chunk_bytes() const override { return kMaxChunkBytes; }

  absl::StatusOr<std::unique_ptr<Lane>> NewLane(EventLoop& loop, Lane::Listener& listener,
                                                const LaneOptions& options) override {
    std::shared_ptr<Nic> nic = NicAt(options.local_ip);
    if (nic == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("this daemon has no working RDMA device at '", options.local_ip, "'"));
    }
    auto lane = std::make_unique<RoceLane>(loop, listener, memory_, std::move(nic));
    RETURN_IF_ERROR(lane->Open(options.local_ip, network_));
    return lane;
  }

 private:
  std::shared_ptr<Nic> NicAt(const std::string& ip) {
    const base::Lock lock(mutex_);
    const auto found = nics_.find(ip);
    return found == nics_.end() ? nullptr : found->second;
  }

  absl::StatusOr<std::shared_ptr<Nic>> FindOrOpen(const std::string& ip) {
    for (const auto& [nic, watch] : watches_) {
      if (watch != nullptr && nic->FindGid(ip)) return nic;
    }
    ASSIGN_OR_RETURN(std::shared_ptr<Nic> nic, Nic::OpenFor(ip));
    RETURN_IF_ERROR(CheckLockedMemoryLimit());
    ASSIGN_OR_RETURN(auto watch, loop_.WatchFd(nic->context()->async_fd, EPOLLIN,
                                               [this, nic](uint32_t) { OnEvents(nic); }));
    watches_.emplace(nic, std::move(watch));
    memory_.Attach(nic);
    return nic;
  }

  void OnEvents(const std::shared_ptr<Nic>& nic) {
    if (nic->DispatchEvents()) return;
    // The next Prepare opens it afresh.
    watches_.at(nic).reset();
    const base::Lock lock(mutex_);
    std::erase_if(nics_, [&](const auto& entry) { return entry.second == nic; });
  }

  EventLoop& loop_;
  MemoryDirectory& memory_;
  const NetworkOptions network_;
  // Every device that was opened. One that is gone has no watch.
  std::map<std::shared_ptr<Nic>, EventLoop::Watch> watches_;
  base::Mutex mutex_;
  // The entries go by address.
  std::map<std::string, std::shared_ptr<Nic>> nics_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace roce

absl::StatusOr<std::unique_ptr<Transport>> OpenRoceTransport(const TransportContext& context) {
  return std::make_unique<roce::RoceTransport>(context);
}

}  // namespace npulink::driver
