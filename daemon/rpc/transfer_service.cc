// The operator's view of transfers.

#include <algorithm>
#include <numeric>
#include <vector>

#include "config/text.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

constexpr uint32_t kDefaultTransfers = 100;
constexpr uint32_t kMaxTransfers = 1000;

void DescribeTransfer(const Progress& transfer, driver::Clock::time_point at,
                      v1::TransferInfo& info) {
  info.set_id(TransferName(transfer.id));
  info.set_link(transfer.channel);
  info.set_session(transfer.session);
  info.set_uid(transfer.user);
  info.set_direction(NameOf(transfer.direction));
  info.set_bytes_done(transfer.bytes_done);
  info.set_bytes_total(transfer.bytes_total);
  info.set_age_ms(MillisecondsOf(at - transfer.began));
  info.set_quiet_ms(MillisecondsOf(at - transfer.last_progress));
}

void AddTotals(const PeerStats::Totals& totals, v1::TransferTotals& sum) {
  const auto& [in, out, copy] = totals.ways;
  sum.set_bytes_received(sum.bytes_received() + in.bytes);
  sum.set_bytes_sent(sum.bytes_sent() + out.bytes);
  sum.set_bytes_copied(sum.bytes_copied() + copy.bytes);
  for (const PeerStats::Totals::Way& way : totals.ways) {
    sum.set_done(sum.done() + way.durations.count());
  }
  sum.set_failed(std::accumulate(totals.failures.begin(), totals.failures.end(), sum.failed()));
}

void ListTransfers(const Core& core, const Caller& caller, size_t limit,
                   v1::ListTransfersResponse& list) {
  const auto visible = UsersVisibleTo(caller);

  std::vector<std::pair<Progress, const PeerStats::Name*>> oldest;
  uint64_t in_flight = 0;
  v1::TransferTotals& totals = *list.mutable_totals();
  for (const auto& entry : core.stats.AllPeerStats()) {
    if (visible(entry.first.user)) AddTotals(entry.second.totals(), totals);
    const size_t enough = oldest.size() + limit;
    entry.second.ForEachInFlight([&](const Progress& transfer) {
      if (!visible(transfer.user)) return;
      ++in_flight;
      if (oldest.size() < enough) oldest.emplace_back(transfer, &entry.first);
    });
  }
  std::ranges::sort(oldest, {}, [](const auto& one) { return one.first.began; });
  oldest.resize(std::min(oldest.size(), limit));
  list.set_remaining(in_flight - oldest.size());

  const driver::Clock::time_point now = core.control.Now();
  for (const auto& [transfer, name] : oldest) {
    v1::TransferInfo& info = *list.add_transfers();
    DescribeTransfer(transfer, now, info);
    info.set_peer(name->peer);
    info.set_transport(name->transport);
  }
  for (const FailureLog::Failure& failure : core.stats.failures().Latest()) {
    if (static_cast<size_t>(list.failures_size()) == limit) break;
    if (!visible(failure.transfer.user)) continue;
    v1::FailedTransfer& info = *list.add_failures();
    DescribeTransfer(failure.transfer, failure.ended, *info.mutable_transfer());
    info.mutable_transfer()->set_peer(failure.peer);
    info.mutable_transfer()->set_transport(failure.transport);
    info.set_ago_ms(MillisecondsOf(now - failure.ended));
    info.set_reason(NameOf(ReasonOf(failure.cause)));
    // A peer's text may be any bytes, and a message that is not UTF-8 is refused whole.
    info.set_message(base::Printable(failure.cause.message()));
  }
}

}  // namespace

void AddTransferMethods(Core& core, Methods& methods) {
  methods.Add<v1::ListTransfersRequest, v1::ListTransfersResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        const uint32_t limit = request.limit() == 0 ? kDefaultTransfers : request.limit();
        ListTransfers(core, caller, std::min(limit, kMaxTransfers), response);
        reply(absl::OkStatus());
      });
}

}  // namespace npulink::daemon
