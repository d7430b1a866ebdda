// The operator's view of hand-overs.

#include <algorithm>
#include <list>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "daemon/rpc/services.h"

namespace npulink::daemon {
namespace {

constexpr uint32_t kDefaultHandOvers = 100;
constexpr uint32_t kMaxHandOvers = 10'000;

void ListEnded(const Core& core, const Caller& caller, const v1::ListHandOversRequest& request,
               v1::ListHandOversResponse& list) {
  const auto visible = UsersVisibleTo(caller);
  for (const auto& [whose, totals] : core.stats.hand_overs().totals()) {
    if (!visible(whose.first)) continue;
    list.set_done(list.done() + totals.done.count());
    list.set_failed(std::reduce(totals.failures.begin(), totals.failures.end(), list.failed()));
  }
  for (const std::shared_ptr<const HandOver>& ended : core.stats.hand_overs().Latest()) {
    const v1::HandOverInfo& info = ended->info;
    if (!visible(info.uid()) || !absl::StrContains(info.key(), request.key()) ||
        (request.only_failed() && info.outcome() == "done")) {
      continue;
    }
    if (std::cmp_less(list.ended_size(), request.limit())) {
      *list.add_ended() = ended->At(core.control.Now());
    } else {
      list.set_more_ended(list.more_ended() + 1);
    }
  }
}

void KeepOldest(std::list<v1::ListHandOversResponse>& parts, uint32_t limit,
                v1::ListHandOversResponse& list) {
  std::vector<v1::HandOverInfo*> all;
  uint64_t found = 0;
  for (v1::ListHandOversResponse& part : parts) {
    found += part.live_size() + part.more_live();
    for (v1::HandOverInfo& info : *part.mutable_live()) all.push_back(&info);
  }
  std::ranges::stable_sort(all, std::greater(), &v1::HandOverInfo::age_ms);
  all.resize(std::min<size_t>(all.size(), limit));
  for (v1::HandOverInfo* info : all) *list.add_live() = std::move(*info);
  list.set_more_live(found - all.size());
}

void ListHandOvers(Core& core, const Caller& caller, v1::ListHandOversRequest request,
                   v1::ListHandOversResponse& list, Reply reply) {
  request.set_limit(request.limit() == 0 ? kDefaultHandOvers
                                         : std::min(request.limit(), kMaxHandOvers));
  // Each session's loop fills in its own. Those that end meanwhile are then among the ended.
  const auto parts = std::make_shared<std::list<v1::ListHandOversResponse>>();
  const Fence gathered = MakeFence(
      core.control, [&core, caller, request, parts, &list, reply = std::move(reply)]() mutable {
        KeepOldest(*parts, request.limit(), list);
        ListEnded(core, caller, request, list);
        reply(absl::OkStatus());
      });
  if (request.only_failed()) return;
  for (const auto& [id, entry] : core.sessions.all()) {
    if (!MaySee(caller, entry.session->owner())) continue;
    entry.session->VisitRunner(
        [request, &part = parts->emplace_back(), gathered](const TaskRunner& runner) {
          runner.ListHandOvers(request, part);
        });
  }
}

}  // namespace

void AddHandOverMethods(Core& core, Methods& methods) {
  methods.Add<v1::ListHandOversRequest, v1::ListHandOversResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        if (request.key().size() > 4 * kv::kMaxKeyBytes)
          return reply(absl::InvalidArgumentError("no key is so long"));
        ListHandOvers(core, caller, request, response, std::move(reply));
      });
}

}  // namespace npulink::daemon
