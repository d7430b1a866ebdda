// This part of the task runner keeps the operator's view of a session's hand-overs.

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "daemon/ring/task_runner.h"
#include "proto/base/text.h"

namespace npulink::daemon {

TaskRunner::~TaskRunner() {
  const absl::Status gone = absl::CancelledError("its owner's process has ended");
  for (auto next = hand_overs_.begin(); next != hand_overs_.end();)
    RecordEnd((next++)->first, gone);
}

std::shared_ptr<HandOver> TaskRunner::NewHandOver(const char* role, absl::string_view key) const {
  auto record = std::make_shared<HandOver>();
  record->began = loop_.Now();
  v1::HandOverInfo& info = record->info;
  info.set_key(base::Printable(key));
  info.set_role(role);
  info.set_session(parts_.session->id);
  info.set_pid(parts_.session->process);
  info.set_uid(parts_.session->user);
  return record;
}

void TaskRunner::RecordEnd(uint32_t ticket, const absl::Status& result) {
  auto record = hand_overs_.extract(ticket);
  if (record && parts_.hand_overs != nullptr)
    parts_.hand_overs->Add(std::move(record.mapped()), result, loop_.Now());
}

void TaskRunner::ListHandOvers(const v1::ListHandOversRequest& request,
                               v1::ListHandOversResponse& list) const {
  const driver::Clock::time_point now = loop_.Now();
  std::vector<std::pair<driver::Clock::time_point, uint32_t>> oldest;
  for (const auto& [ticket, record] : hand_overs_) {
    if (absl::StrContains(record->info.key(), request.key()))
      oldest.emplace_back(record->began, ticket);
  }
  std::ranges::sort(oldest);
  uint64_t found = oldest.size();
  oldest.resize(std::min<size_t>(found, request.limit()));
  for (const auto& [began, ticket] : oldest) {
    const auto claim = claims_.find(ticket);
    (*list.add_live() = hand_overs_.at(ticket)->At(now))
        .set_detail(claim != claims_.end() ? claim->second->Awaited()
                                           : calls_->offers().Awaited(running_.at(ticket).offer));
  }

  uint32_t early = 0;
  calls_->offers().ForEachEarlyClaim(
      [&](const std::string& key, uint32_t rank, driver::Clock::time_point since) {
        if (!absl::StrContains(base::Printable(key), request.key()) || ++early > request.limit())
          return;
        const std::shared_ptr<HandOver> record = NewHandOver("peer claim", key);
        record->began = since;
        (*list.add_live() = record->At(now))
            .set_detail(absl::StrCat("a peer's rank ", rank, " waits for this process to offer"));
      });
  found += early;
  list.set_more_live(found - list.live_size());
}

}  // namespace npulink::daemon
