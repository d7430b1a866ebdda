#include "daemon/metrics/scrape.h"

#include <algorithm>
#include <array>
#include <future>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/calls/call_server.h"
#include "daemon/core/core.h"
#include "daemon/metrics/page.h"

namespace npulink::daemon {
namespace {

using absl::StrCat;
using enum prometheus::MetricType;

constexpr std::chrono::seconds kLoopPatience{2};
constexpr size_t kMaxUsers = 256;

constexpr Metric kBytes{"transfer_bytes_total", Counter, "Bytes of payload moved."};
constexpr Metric kDuration{"transfer_duration_seconds", Histogram,
                           "How long the transfers that succeeded took."};
constexpr Metric kFailures{"transfer_failures_total", Counter, "Transfers that failed."};
constexpr Metric kInFlight{"transfers_in_flight", Gauge, "Transfers that have not ended."};
constexpr Metric kOldest{"oldest_transfer_age_seconds", Gauge,
                         "The age of the oldest transfer in flight, or 0."};
constexpr Metric kQuietest{"transfer_quiet_seconds", Gauge,
                           "The longest time since a transfer in flight made progress, or 0."};
constexpr Metric kRailBytes{"rail_bytes_total", Counter, "Bytes of payload that a rail carried."};
constexpr Metric kRailFailures{"rail_failures_total", Counter, "How often a rail went down."};
constexpr Metric kRailEncrypted{"rail_encrypted", Gauge,
                                "Whether a rail that is up encrypts its payload."};
constexpr Metric kRailUp{"rail_up", Gauge, "Whether a rail is up."};
constexpr Metric kPeerUp{"peer_up", Gauge, "Whether a peer is connected; 0 if it is lost."};
constexpr Metric kHandOvers{"hand_overs_total", Counter, "Offers and claims that have ended."};
constexpr Metric kHandOverDuration{"hand_over_duration_seconds", Histogram,
                                   "How long the offers and claims that were done took."};
constexpr Metric kDraining{"draining", Gauge, "Whether the node is draining."};
constexpr Metric kEtcdUp{"etcd_up", Gauge, "Whether the daemon has joined etcd."};
constexpr Metric kCertificateExpiry{"certificate_expiry_timestamp_seconds", Gauge,
                                    "When the node's certificate, or one above it, expires."};
constexpr Metric kReloaded{"last_reload_successful", Gauge,
                           "Whether the latest reload took all files."};
constexpr Metric kFallbacks{"fallbacks_total", Counter,
                            "Channels that were routed over RoCE and got TCP."};
constexpr Metric kFallenBack{"peer_fallback", Gauge,
                             "Whether a connected peer should have RoCE and has TCP."};
constexpr Metric kCardBytes{"card_lane_bytes_total", Counter,
                            "Bytes that cards read over their own ports."};
constexpr Metric kCardFallbacks{"card_lane_fallbacks_total", Counter,
                                "Transfers that the card lane failed, and that were staged."};
constexpr Metric kSessions{"sessions", Gauge, "Attached processes."};
constexpr Metric kHeld{"held_memory_bytes", Gauge, "Memory that the daemon holds for sessions."};
constexpr Metric kOffers{"offers", Gauge, "Offers that have not ended."};
constexpr Metric kClaims{"claims", Gauge, "Peers' claims on those offers, or on ones to come."};
constexpr Metric kLinks{"links", Gauge, "Ends of links on this node."};
constexpr Metric kLinkFailures{"link_failures_total", Counter, "Attempts to link that failed."};
constexpr Metric kChannels{"channels", Gauge, "Ends of keyed channels on this node."};
constexpr Metric kDeviceUsed{"device_memory_used_bytes", Gauge, "Memory in use on a device."};
constexpr Metric kDeviceFree{"device_memory_free_bytes", Gauge, "Memory left on a device."};
constexpr Metric kLoopUp{"loop_up", Gauge, "Whether a thread answered this scrape in time."};
constexpr Metric kInfo{"build_info", Gauge, "Always 1."};

double Seconds(driver::Clock::duration span) { return std::chrono::duration<double>(span).count(); }

Labels With(Labels labels, const char* name, std::string value) {
  labels.push_back({name, std::move(value)});
  return labels;
}

Labels LabelsOf(const TransferStats::RailName& name) {
  return {{"peer", name.peer}, {"transport", name.transport}, {"rail", name.rail}};
}

std::string UserLabel(uid_t user) {
  return user == kNoUser ? TransferStats::kOthers : StrCat(user);
}

void AddDurations(const Durations& durations, prometheus::ClientMetric::Histogram& histogram) {
  for (size_t index = 0; index < durations.classes.size(); ++index) {
    histogram.sample_count += durations.classes[index];
    histogram.bucket.push_back(
        {histogram.sample_count, index < kDurationBoundsUs.size()
                                     ? static_cast<double>(kDurationBoundsUs[index]) / 1e6
                                     : std::numeric_limits<double>::infinity()});
  }
  histogram.sample_sum = Seconds(durations.sum);
}

void AddTally(const PeerStats::Name& name, const PeerStats& peer_stats, Page& page) {
  const Labels labels = {
      {"peer", name.peer}, {"transport", name.transport}, {"user", UserLabel(name.user)}};
  const PeerStats::Totals totals = peer_stats.totals();
  for (const Direction direction : {Direction::kIn, Direction::kOut, Direction::kCopy}) {
    const PeerStats::Totals::Way& way = totals.ways[static_cast<size_t>(direction)];
    if (direction == Direction::kCopy && way.bytes == 0) continue;
    const Labels directed = With(labels, "direction", NameOf(direction));
    page.Add(kBytes, directed, way.bytes);
    AddDurations(way.durations, page.Sample(kDuration, directed).histogram);
  }
  for (size_t reason = 0; reason < kFailureReasons.size(); ++reason) {
    page.Add(kFailures, With(labels, "reason", kFailureReasons[reason]), totals.failures[reason]);
  }

  const driver::Clock::time_point now = driver::Clock::now();
  driver::Clock::time_point oldest = now;
  driver::Clock::time_point quietest = now;
  uint64_t in_flight = 0;
  peer_stats.ForEachInFlight([&](const Progress& transfer) {
    ++in_flight;
    oldest = std::min(oldest, transfer.began);
    quietest = std::min(quietest, transfer.last_progress);
  });
  page.Add(kInFlight, labels, in_flight);
  page.Add(kOldest, labels, Seconds(now - oldest));
  page.Add(kQuietest, labels, Seconds(now - quietest));
}

void AddHandOvers(const HandOverLog& log, Page& page) {
  for (const auto& [whose, totals] : log.totals()) {
    const Labels labels = {{"user", UserLabel(whose.first)}, {"role", whose.second}};
    page.Add(kHandOvers, With(labels, "outcome", "done"), totals.done.count());
    AddDurations(totals.done, page.Sample(kHandOverDuration, labels).histogram);
    for (size_t reason = 0; reason < kFailureReasons.size(); ++reason) {
      page.Add(kHandOvers, With(labels, "outcome", OutcomeName(static_cast<Reason>(reason))),
               totals.failures[reason]);
    }
  }
}

void AddLedger(const TransferStats& stats, Page& page) {
  AddHandOvers(stats.hand_overs(), page);
  for (const auto& [name, peer_stats] : stats.AllPeerStats()) AddTally(name, peer_stats, page);
  for (const auto& [name, totals] : stats.Rails()) {
    page.Add(kRailBytes, With(LabelsOf(name), "direction", "in"), totals.bytes_received);
    page.Add(kRailBytes, With(LabelsOf(name), "direction", "out"), totals.bytes_sent);
    page.Add(kRailFailures, LabelsOf(name), totals.failures);
  }
}

void AddSessions(const SessionTable& sessions, Page& page) {
  std::set<uid_t> users;
  for (const auto& [id, entry] : sessions.all()) {
    const Owner& owner = entry.session->owner();
    if (users.size() < kMaxUsers) users.insert(owner.uid);
    const Labels user = {
        {"user", users.contains(owner.uid) ? StrCat(owner.uid) : TransferStats::kOthers}};
    page.Add(kSessions, user, 1);
    page.Add(kHeld, user, entry.session->shared_bytes());
    page.Add(kOffers, user, entry.session->calls().offer_count());
    page.Add(kClaims, user, entry.session->calls().claim_count());
  }
}

void AddChannels(const ChannelTable& channels, Page& page) {
  // A closed channel is gone.
  std::array<uint64_t, static_cast<size_t>(ChannelState::kClosed)> links{};
  decltype(links) keyed{};
  channels.ForEach([&](const Channel& channel) {
    if (channel.kind == Channel::Kind::kUnfiled) return;
    ++(channel.kind == Channel::Kind::kLink ? links : keyed).at(static_cast<size_t>(channel.state));
  });
  for (size_t state = 0; state < links.size(); ++state) {
    page.Add(kLinks, {{"state", kStateNames[state]}}, links[state]);
    page.Add(kChannels, {{"state", kStateNames[state]}}, keyed[state]);
  }
  page.Add(kFallbacks, {}, channels.fallbacks());
}

void AddLinkFailures(const LinkFailures::Totals& totals, Page& page) {
  for (size_t reason = 0; reason < totals.size(); ++reason)
    page.Add(kLinkFailures, {{"reason", kFailureReasons[reason]}}, totals[reason]);
}

void AddCardLane(const TransferStats::CardLane& lane, Page& page) {
  page.Add(kCardBytes, {}, lane.bytes);
  page.Add(kCardFallbacks, {}, lane.fallbacks);
}

void AddPeers(const PeerTable& peers, Page& page) {
  size_t rails = 0;
  for (const PeerTable::Loss& loss : peers.Losses()) {
    page.Sample(kPeerUp, {{"peer", StrCat(loss.node_id)}});
    if ((rails += loss.rails.size()) > TransferStats::kMaxNames) continue;
    for (const TransferStats::RailName& rail : loss.rails) page.Sample(kRailUp, LabelsOf(rail));
  }
  // These are set and not added, since two daemons that dialled each other at once meet twice.
  for (const std::shared_ptr<Peer>& peer : peers.others()) {
    if (!peer->ready() || (rails += peer->rails().size()) > TransferStats::kMaxNames) continue;
    page.Sample(kPeerUp, {{"peer", peer->label()}}).gauge.value = 1;
    page.Sample(kFallenBack, {{"peer", peer->label()}}).gauge.value = !peer->fallback().empty();
    for (const ThreadedDataPlane::Rail& rail : peer->rails()) {
      const driver::RailReport::Health health = rail.report->health();
      const Labels labels = LabelsOf(peer->NameOf(rail));
      page.Sample(kRailUp, labels).gauge.value = health.up;
      if (health.up) page.Sample(kRailEncrypted, labels).gauge.value = health.encrypted;
    }
  }
}

void AddNode(const Core& core, Page& page) {
  page.Add(kDraining, {}, core.data_plane.drain_state().state() != DrainState::State::kOpen);
  page.Add(kReloaded, {}, core.reload_result.ok());
  if (const Standing::State etcd = core.directory.standing().state; etcd != Standing::State::kOff) {
    page.Add(kEtcdUp, {}, etcd == Standing::State::kJoined);
  }
  if (core.tls->uses_certificates())
    page.Add(kCertificateExpiry, {}, absl::ToUnixSeconds(core.tls->expiry()));
}

Page PageOfControlLoop(const Core& core) {
  Page page;
  AddNode(core, page);
  AddSessions(core.sessions, page);
  AddChannels(core.channels, page);
  AddLinkFailures(core.link_failures->totals(), page);
  AddPeers(core.peers, page);
  if (core.settings.card_lane) AddCardLane(core.data_plane.stats().card_lane(), page);

  for (const Devices::Usage& device : core.devices.List()) {
    page.Add(kDeviceUsed, {{"device", StrCat(device.id)}}, device.used_bytes);
    page.Add(kDeviceFree, {{"device", StrCat(device.id)}}, device.free_bytes);
  }
  page.Add(kInfo,
           {{"version", NPULINK_VERSION},
            {"driver", core.settings.driver},
            {"node_id", StrCat(core.topology.local().node_id)}},
           1);
  return page;
}

}  // namespace

std::string Scrape(const Core& core, const ThreadedDataPlane& data_plane) {
  const driver::Clock::time_point deadline = driver::Clock::now() + kLoopPatience;
  // Scrapes that gave up cost nothing when their loop runs again.
  const auto wanted = std::make_shared<bool>();
  std::map<std::string, std::future<Page>> answers;
  const auto ask = [&](const std::string& name, driver::Executor& loop, auto write) {
    std::packaged_task<Page()> task(
        [write, weak = std::weak_ptr(wanted)] { return weak.expired() ? Page() : write(); });
    answers[name] = task.get_future();
    loop.Post(std::move(task));
  };
  ask("control", core.control, [&core] { return PageOfControlLoop(core); });
  for (size_t index = 0; index < data_plane.loops().size(); ++index) {
    ask(StrCat("io", index), *data_plane.loops()[index], [] { return Page(); });
  }

  Page page;
  for (auto& [name, answer] : answers) {
    const bool answered = answer.wait_until(deadline) == std::future_status::ready;
    page.Add(kLoopUp, {{"loop", name}}, answered);
    if (answered) page.Merge(answer.get());
  }
  AddLedger(core.stats, page);
  return page.Text();
}

}  // namespace npulink::daemon
