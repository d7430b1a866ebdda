#include "driver/ascend/hixl_link.h"

#include <cstring>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {
namespace {

constexpr uint32_t kCardConnectMs = 5000;
// The vendor's requests have no time-out of their own.
constexpr std::chrono::seconds kCardReadPatience{2};
// A read that is no longer wanted may still end by itself, which spares the link.
constexpr std::chrono::milliseconds kCardDrainPatience{100};
// An abort misses work that the card is still expanding. The vendor's own engine waits as long.
constexpr std::chrono::milliseconds kAfterAbort{100};
constexpr std::chrono::microseconds kCardPollPause{20};
constexpr std::chrono::minutes kLongestIdleLink{10};

absl::Status MalformedGrant() { return absl::InternalError("the peer's grant is malformed"); }

absl::StatusOr<std::vector<VendorHixl::Piece>> PiecesOf(absl::string_view grant,
                                                        absl::Span<const Span> to) {
  RETURN_IF_ERROR(CardGrant::Take(grant).status());
  Spans from;
  size_t left = SizeOf(to);
  for (CardGrant::Piece piece; grant.size() >= sizeof(piece); grant.remove_prefix(sizeof(piece))) {
    std::memcpy(static_cast<void*>(&piece), grant.data(), sizeof(piece));
    if (piece.bytes == 0 || piece.bytes > left) return MalformedGrant();
    left -= piece.bytes;
    from.emplace_back(reinterpret_cast<void*>(piece.address), piece.bytes);
  }
  if (left != 0) return MalformedGrant();
  std::vector<VendorHixl::Piece> pieces;
  ForEachStretch(to, from, [&](const Span& local, const Span& remote) {
    pieces.push_back({remote.iov_base, local.iov_base, local.iov_len});
  });
  return pieces;
}

}  // namespace

absl::StatusOr<VendorHixl::Endpoint> CardLane::EndpointOf(int device) const {
  const int physical_id = acl.physical_ids.at(device);
  const auto ip = options.card_ips.find(physical_id);
  return VendorHixl::EndpointOf(physical_id, ip == options.card_ips.end() ? "" : ip->second);
}

absl::StatusOr<CardGrant> CardGrant::Take(absl::string_view& grant) {
  static_assert(std::has_unique_object_representations_v<CardGrant>);
  CardGrant header;
  if (grant.size() < sizeof(header)) return MalformedGrant();
  std::memcpy(static_cast<void*>(&header), grant.data(), sizeof(header));
  grant.remove_prefix(sizeof(header));
  if (header.host_ip.back() != '\0') return MalformedGrant();
  return header;
}

void HixlLink::Connect(const CardMemories& memories) {
  base::Lock calls(calls_);
  if (const base::Lock lock(mutex_); state_ != State::kConnecting) return;
  const absl::Status status = Dial(memories);
  Enter(status.ok() ? State::kReady : State::kFailed, status);
  calls.unlock();
  if (!status.ok()) Close();
}

absl::Status HixlLink::Dial(const CardMemories& memories) {
  RETURN_IF_ERROR(contexts_.Enter(device_));
  ASSIGN_OR_RETURN(const VendorHixl::Endpoint local, lane_.EndpointOf(device_));
  const VendorHixl::Client wanted{&local,
                                  &server_.card,
                                  server_.host_ip.data(),
                                  server_.port,
                                  lane_.options.traffic_class,
                                  lane_.options.service_level};
  const VendorHixl::Config config;
  void* client = nullptr;
  RETURN_IF_ERROR(lane_.hixl.create_client(&wanted, &config, &client));
  client_ = client;
  for (const auto& [start, size] : memories) {
    const VendorHixl::Memory memory{.address = start, .size = size};
    void* unused = nullptr;
    RETURN_IF_ERROR(lane_.hixl.register_memory(client, nullptr, &memory, &unused));
  }
  return lane_.hixl.connect(client, kCardConnectMs);
}

void HixlLink::Close() {
  const base::Lock calls(calls_);
  Enter(State::kClosed);
  if (client_ == nullptr) return;
  contexts_.Enter(device_).IgnoreError();
  lane_.hixl.destroy_client(std::exchange(client_, nullptr)).IgnoreError();
  if (requests_ != 0) std::this_thread::sleep_for(kAfterAbort);
}

void HixlLink::Enter(State state, const absl::Status& failure) {
  const base::Lock lock(mutex_);
  if (state_ == State::kFailed || state_ == State::kClosed) return;
  state_ = state;
  failure_ = failure;
  since_ = Clock::now();
}

void HixlLink::Judge(const absl::Status& verdict) {
  proven_ = verdict.ok();
  if (!verdict.ok()) Enter(State::kFailed, verdict);
}

absl::Status HixlLink::Check() const {
  const base::Lock lock(mutex_);
  if (state_ == State::kReady || state_ == State::kFailed) return failure_;
  return absl::AbortedError("the cards are not linked just now");
}

bool HixlLink::IsSpent(const CardGrant& grant, uint64_t memory_version) const {
  const base::Lock lock(mutex_);
  if (state_ == State::kFailed) return Clock::now() - since_ > kPause;
  return state_ == State::kClosed ||
         (state_ == State::kReady &&
          (grant.registrations > server_.registrations || memory_version != memory_version_));
}

bool HixlLink::IsForgotten() const {
  const base::Lock lock(mutex_);
  return Clock::now() - since_ > (state_ == State::kReady ? kLongestIdleLink : kPause);
}

absl::Status HixlLink::Call(absl::FunctionRef<absl::Status(void* client)> call) {
  const base::Lock calls(calls_);
  if (client_ == nullptr) return absl::AbortedError("the cards' link was closed");
  return call(client_);
}

absl::Status HixlLink::Read(absl::string_view grant, absl::Span<const Span> to,
                            absl::FunctionRef<bool()> stop) {
  ASSIGN_OR_RETURN(const auto pieces, PiecesOf(grant, to));
  RETURN_IF_ERROR(contexts_.Enter(device_));
  void* request = nullptr;
  ++requests_;
  absl::Status status = Call([&](void* client) {
    return lane_.hixl.start_read(client, pieces.size(), pieces.data(), &request);
  });
  if (status.ok()) status = Await(request, stop);
  if (status.ok()) {
    Enter(State::kReady);
  } else {
    // One failure ends the vendor's client for good, and only destroying it stops a read.
    if (!absl::IsAborted(status)) Enter(State::kFailed, status);
    Close();
  }
  --requests_;
  return status;
}

absl::Status HixlLink::Await(void* request, absl::FunctionRef<bool()> stop) {
  const Clock::time_point began = Clock::now();
  for (Clock::time_point wanted = began;; std::this_thread::sleep_for(kCardPollPause)) {
    // The time is taken first, so that a pause of this process does not count against the card.
    const Clock::time_point now = Clock::now();
    int state = VendorHixl::kWaiting;
    RETURN_IF_ERROR(Call([&](void* client) { return lane_.hixl.query(client, request, &state); }));
    if (state == VendorHixl::kCompleted) return absl::OkStatus();
    if (state != VendorHixl::kWaiting) return absl::UnavailableError("a read between cards failed");
    if (!stop()) wanted = now;
    if (now - wanted > kCardDrainPatience) return absl::AbortedError("the read was given up");
    if (now - began > kCardReadPatience) {
      return absl::DeadlineExceededError(
          absl::StrCat("a read between cards took over ", kCardReadPatience.count(), " s"));
    }
  }
}

}  // namespace npulink::driver
