#include "tests/unit/driver/lane_fixture.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "tests/support/directory.h"
#include "tests/support/eventually.h"
#include "tests/support/verdict.h"

namespace npulink::test {
namespace {

constexpr char kCanary = '\xC5';
constexpr size_t kWidestGap = 9;

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

void Breach(const std::string& what) {
  std::cout << "FAILED: the lane " << what << '\n';
  MarkFailed();
}

class BorrowedMemory final : public driver::DeviceMemory {
 public:
  BorrowedMemory(driver::MemoryDirectory& directory, char* data)
      : directory_(directory), data_(reinterpret_cast<std::byte*>(data)) {}
  ~BorrowedMemory() override { directory_.Remove(*this); }
  std::byte* data() const override { return data_; }

 private:
  driver::MemoryDirectory& directory_;
  std::byte* const data_;
};

}  // namespace

absl::Status PrepareRoce(const std::string& ip) {
  const auto device = ValueOrThrow(driver::OpenDevice("host", {.copy_threads = 1}));
  const auto loop = ValueOrThrow(driver::EventLoop::Start("prepare"));
  EagerDirectory memory;
  return loop->Await([&] {
    return ValueOrThrow(driver::OpenTransport("roce", {*loop, *device, memory}))->Prepare(ip);
  });
}

const std::string& WhyNoRoce() {
  static const std::string reason = [] {
    absl::Status status = PrepareRoce(kRoceReaderIp);
    if (status.ok()) status = PrepareRoce(kRoceServerIp);
    return status.ok() ? "" : absl::StrCat("roce needs the Soft-RoCE guest: ", status.message());
  }();
  return reason;
}

std::string RandomBytes(Random& random, size_t size) {
  // A prime, so that no misplaced piece of a round size looks right.
  constexpr size_t kPeriod = 8191;
  std::string period(std::min(size, kPeriod), '\0');
  for (char& byte : period) byte = static_cast<char>(random());
  std::string bytes;
  bytes.reserve(size);
  while (bytes.size() < size) bytes.append(period, 0, size - bytes.size());
  return bytes;
}

Scatter::Scatter(Random& random, size_t size, size_t longest_piece) {
  for (size_t left = size; left > 0; left -= spans_.back().iov_len) {
    spans_.push_back({nullptr, std::min(left, Between(random, 1, longest_piece))});
  }
  memory_.assign(size + (spans_.size() + 1) * kWidestGap, kCanary);
  char* next = memory_.data();
  for (iovec& span : spans_) {
    next += Between(random, 1, kWidestGap);
    span.iov_base = next;
    next += span.iov_len;
  }
  std::shuffle(spans_.begin(), spans_.end(), random);
}

void Scatter::Fill(const std::string& bytes) {
  const char* next = bytes.data();
  for (const iovec& span : spans_) {
    std::memcpy(span.iov_base, next, span.iov_len);
    next += span.iov_len;
  }
}

std::shared_ptr<driver::DeviceMemory> Scatter::ListIn(driver::MemoryDirectory& directory) {
  auto listed = std::make_shared<BorrowedMemory>(directory, memory_.data());
  directory.Add(listed, memory_.size());
  for (driver::Span& span : spans_) span.memory = listed.get();
  return listed;
}

driver::Window Scatter::Lend(uint64_t owner, bool lendable) {
  return {.spans = spans_,
          .owner = owner,
          .hold = std::shared_ptr<Scatter>(this, [](Scatter* self) { self->Drop(); }),
          .lendable = lendable};
}

void Scatter::Drop() {
  last_contents_.reserve(memory_.size());
  for (const iovec& span : spans_) {
    last_contents_.append(static_cast<const char*>(span.iov_base), span.iov_len);
    std::memset(span.iov_base, kCanary, span.iov_len);
  }
  dropped_ = true;
}

bool Scatter::CanariesAreIntact() const { return memory_ == std::string(memory_.size(), kCanary); }

Parcel::Parcel(Random& random, const driver::Chunk& which, size_t longest_piece)
    : chunk(which),
      bytes(RandomBytes(random, which.length)),
      source(random, which.length, longest_piece),
      destination(random, which.length, longest_piece) {
  source.Fill(bytes);
}

std::string Label(const driver::Chunk& chunk) {
  return absl::StrCat("transfer ", chunk.transfer, " at ", chunk.offset, " for ", chunk.length);
}

Heard Recorder::heard() const {
  const std::lock_guard lock(mutex_);
  return heard_;
}

std::vector<std::string> Recorder::AwaitRequests(size_t count) const {
  if (!Eventually([&] { return heard().requests.size() >= count; })) {
    throw std::runtime_error(
        absl::StrCat(heard().requests.size(), " of ", count, " requests came"));
  }
  return heard().requests;
}

std::vector<driver::Chunk> Recorder::AwaitArrivals(size_t count) const {
  if (!Eventually([&] { return heard().arrivals.size() >= count; })) {
    throw std::runtime_error(absl::StrCat(heard().arrivals.size(), " of ", count, " chunks came"));
  }
  return heard().arrivals;
}

std::unique_lock<std::mutex> Recorder::BeginCall() {
  std::unique_lock lock(mutex_);
  if (inside_lane_) Breach("called its listener from inside one of its methods");
  if (!heard_.downs.empty()) Breach("called its listener after OnDown");
  return lock;
}

void Recorder::OnUp() {
  const auto lock = BeginCall();
  if (++heard_.ups > 1) Breach("came up twice");
}

void Recorder::OnDown(const absl::Status& reason) {
  const auto lock = BeginCall();
  if (reason.message().empty()) Breach("went down without a reason");
  heard_.downs.push_back(reason);
}

void Recorder::OnMessage(absl::string_view message) {
  const auto lock = BeginCall();
  heard_.requests.emplace_back(message);
}

void Recorder::OnRead(const driver::Chunk& chunk) {
  const auto lock = BeginCall();
  heard_.requests.push_back(Label(chunk));
}

void Recorder::OnArrived(const driver::Chunk& chunk, driver::Window destination,
                         const absl::Status& result) {
  const auto lock = BeginCall();
  if (!result.ok()) Breach("failed to copy: " + result.ToString());
  if (destination.hold == nullptr) Breach("did not hand the destination back");
  destination = {};
  heard_.arrivals.push_back(chunk);
}

Stall::Stall(const std::function<void(driver::Callback)>& submit) {
  std::promise<void> started;
  const std::future<void> has_started = started.get_future();
  submit([started = std::move(started), end = released_when_broken_.get_future()]() mutable {
    started.set_value();
    end.wait();
  });
  has_started.wait();
}

LaneEnd::LaneEnd(const std::string& transport, bool dials, const std::string& local_ip)
    : device_(ValueOrThrow(driver::OpenDevice("host", {.copy_threads = 1}))),
      loop_(ValueOrThrow(driver::EventLoop::Start("lane"))) {
  loop_->Await([&] {
    const bool clear = transport == kClearTcp;
    // The cases that cut a rail need not wait out the daemon's retry budget.
    const driver::NetworkOptions network{.is_trusted = [clear](const auto&) { return clear; },
                                         .roce_retry_budget = std::chrono::seconds(1)};
    auto opened = ValueOrThrow(
        driver::OpenTransport(clear ? "tcp" : transport, {*loop_, *device_, memory_, network}));
    opened->Prepare(local_ip).IgnoreError();
    lane_ = ValueOrThrow(opened->NewLane(
        *loop_, *this, {.dials = dials, .local_ip = local_ip, .remote_ip = kLoopback}));
    transport_ = std::move(opened);
    max_chunk_bytes_ = lane_->max_chunk_bytes();
  });
}

LaneEnd::~LaneEnd() {
  DestroyLane();
  loop_->Await([this] { transport_.reset(); });
  // As in the daemon, the workers finish while the loop that they report to is still there.
  device_->Stop();
}

void LaneEnd::With(const std::function<void(driver::Lane&)>& action) {
  loop_->Await([&] {
    inside_lane_ = true;
    action(*lane_);
    inside_lane_ = false;
  });
}

std::string LaneEnd::Describe() {
  return loop_->Await([this] { return lane_->Describe(); });
}

void LaneEnd::Connect(const std::string& description) {
  With([&](driver::Lane& lane) { lane.Connect(description); });
}

void LaneEnd::DestroyLane() {
  loop_->Await([this] { lane_.reset(); });
}

std::weak_ptr<driver::DeviceMemory> LaneEnd::List(Scatter& scatter) {
  return listed_.emplace_back(scatter.ListIn(memory_));
}

Stall LaneEnd::StallLoop() {
  return Stall([this](driver::Callback job) { loop_->Post(std::move(job)); });
}

Stall LaneEnd::StallWorker() {
  return Stall([this](driver::Callback job) {
    device_->Submit({.bytes = UINT32_MAX},
                    [job = std::move(job)](driver::DeviceContext&) mutable { job(); });
  });
}

LanePair::LanePair(const std::string& transport, bool reader_dials)
    : reader_(transport, reader_dials, transport == "roce" ? kRoceReaderIp : kLoopback) {
  if (transport != "shm") {
    server_ = std::make_unique<LaneEnd>(transport, !reader_dials,
                                        transport == "roce" ? kRoceServerIp : kLoopback);
    server_->Connect(reader_.Describe());
  }
  reader_.Connect(server().Describe());
  if (!Eventually([this] { return reader_.heard().ups > 0 && server().heard().ups > 0; })) {
    throw std::runtime_error("the lane did not come up");
  }
}

}  // namespace npulink::test
