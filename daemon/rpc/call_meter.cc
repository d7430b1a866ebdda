#include "daemon/rpc/call_meter.h"

namespace npulink::daemon {

CallMeter::~CallMeter() {
  for (const auto& [stream, bytes] : calls_) account_->Subtract(Quota::kMemory, bytes);
}

bool CallMeter::OnBytesFromClient(absl::string_view bytes) {
  bool fits = true;
  from_client_.Scan(bytes, [&](const Http2Frame& frame, absl::string_view payload) {
    if (frame.type == Http2Frame::kReset) return EndCall(frame.stream);
    const bool begins =
        frame.type == Http2Frame::kHeaders && calls_.try_emplace(frame.stream).second;
    // gRPC drops what comes for a call that has ended.
    const auto call = calls_.find(frame.stream);
    if (call == calls_.end()) return;
    const uint64_t cost = payload.size() + (begins ? kBytesPerCall : 0);
    fits = fits && account_->TryAdd(Quota::kMemory, cost);
    if (fits) call->second += cost;
  });
  return fits;
}

void CallMeter::OnBytesToClient(absl::string_view bytes) {
  to_client_.Scan(bytes, [this](const Http2Frame& frame, absl::string_view /*payload*/) {
    const bool trailers =
        frame.type == Http2Frame::kHeaders && (frame.flags & Http2Frame::kEndStream) != 0;
    if (trailers || frame.type == Http2Frame::kReset) EndCall(frame.stream);
  });
}

void CallMeter::EndCall(uint32_t stream) {
  if (const auto call = calls_.extract(stream)) account_->Subtract(Quota::kMemory, call.mapped());
}

}  // namespace npulink::daemon
