#include "daemon/rpc/call_meter.h"

#include <algorithm>

namespace npulink::daemon {
namespace {

constexpr uint8_t kHeadersFrame = 1;
constexpr uint8_t kResetFrame = 3;
constexpr uint8_t kEndStreamFlag = 1;

}  // namespace

void CallMeter::FrameScanner::Scan(absl::string_view bytes,
                                   absl::FunctionRef<void(const Frame&, size_t)> visit) {
  while (!bytes.empty()) {
    if (payload_left_ > 0) {
      const size_t part = std::min(payload_left_, bytes.size());
      payload_left_ -= part;
      bytes.remove_prefix(part);
      visit(frame_, part);
      continue;
    }
    header_[header_bytes_++] = bytes.front();
    bytes.remove_prefix(1);
    if (header_bytes_ < header_.size()) continue;
    const auto number = [this](size_t first, size_t count) {
      uint32_t value = 0;
      for (size_t at = first; at < first + count; ++at) value = value << 8 | header_[at];
      return value;
    };
    header_bytes_ = 0;
    payload_left_ = number(0, 3);
    frame_ = {header_[3], header_[4], number(5, 4) & INT32_MAX};
    visit(frame_, 0);
  }
}

CallMeter::~CallMeter() {
  for (const auto& [stream, bytes] : calls_) account_->Subtract(Quota::kMemory, bytes);
}

bool CallMeter::OnBytesFromClient(absl::string_view bytes) {
  bool fits = true;
  from_client_.Scan(bytes, [&](const Frame& frame, size_t payload_bytes) {
    if (frame.type == kResetFrame) return EndCall(frame.stream);
    const bool begins = frame.type == kHeadersFrame && calls_.try_emplace(frame.stream).second;
    // gRPC drops what comes for a call that has ended.
    const auto call = calls_.find(frame.stream);
    if (call == calls_.end()) return;
    const uint64_t cost = payload_bytes + (begins ? kBytesPerCall : 0);
    fits = fits && account_->TryAdd(Quota::kMemory, cost);
    if (fits) call->second += cost;
  });
  return fits;
}

void CallMeter::OnBytesToClient(absl::string_view bytes) {
  to_client_.Scan(bytes, [this](const Frame& frame, size_t /*payload_bytes*/) {
    const bool trailers = frame.type == kHeadersFrame && (frame.flags & kEndStreamFlag) != 0;
    if (trailers || frame.type == kResetFrame) EndCall(frame.stream);
  });
}

void CallMeter::EndCall(uint32_t stream) {
  if (const auto call = calls_.extract(stream)) account_->Subtract(Quota::kMemory, call.mapped());
}

}  // namespace npulink::daemon
