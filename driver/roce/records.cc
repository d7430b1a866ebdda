#include "driver/roce/records.h"

#include <algorithm>
#include <cstring>

namespace npulink::driver::roce {

void Put(absl::Span<char>& room, const void* data, size_t bytes) {
  std::memcpy(room.data(), data, bytes);
  room.remove_prefix(bytes);
}

absl::Status MalformedRecord() {
  return absl::InternalError("the peer sent a malformed record over RDMA");
}

void Outbox::Add(const Record& record, absl::string_view body) {
  waiting_.emplace_back(record, std::string(body));
}

void Outbox::Fill(absl::Span<char>& room) {
  while (!waiting_.empty() && room.size() > sizeof(Record)) {
    const auto& [last, body] = waiting_.front();
    const size_t step = std::min(body.size() - sent_, room.size() - sizeof(Record));
    const bool ends = sent_ + step == body.size();
    Record record = ends ? last : Record{Record::Kind::kPart};
    record.body_bytes = step;
    Put(room, record);
    Put(room, body.data() + sent_, step);
    sent_ = ends ? 0 : sent_ + step;
    if (ends) waiting_.pop_front();
  }
}

}  // namespace npulink::driver::roce
