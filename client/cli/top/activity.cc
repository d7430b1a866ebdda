#include "client/cli/top/activity.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/output/text.h"
#include "proto/base/status_macros.h"

namespace npulink::cli {
namespace {

using absl::StrCat;

constexpr uint32_t kLinksWatched = 10'000;
constexpr size_t kLongestProgram = 15;

template <typename Entries>
auto ById(const Entries& entries) {
  std::map<uint64_t, const typename Entries::value_type*> index;
  for (const auto& entry : entries) index[entry.id()] = &entry;
  return index;
}

// These two have one width, so that their columns keep still from one frame to the next.
std::string ByteCell(uint64_t bytes) { return absl::StrFormat("%7s", Bytes(bytes)); }

std::string TimeCell(uint64_t milliseconds) {
  return absl::StrFormat("%6s", Milliseconds(milliseconds));
}

std::string OtherEndOf(const v1::ChannelInfo& channel) {
  if (!channel.name().empty()) return channel.name();
  return channel.remote_node_id() < 0 ? "-" : StrCat("node ", channel.remote_node_id());
}

std::string LinkCell(const v1::TransferInfo& transfer) {
  return transfer.link() == 0 ? "-" : StrCat(transfer.link());
}

}  // namespace

struct Activity::Section {
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  // Rows that the daemon did not send.
  uint64_t unlisted = 0;
  // The lines that it may take beneath its headings.
  size_t room = 0;
};

absl::StatusOr<Look> Look::At(const internal::Control& control, std::chrono::milliseconds timeout) {
  Look look;
  RETURN_IF_ERROR(control.Call(v1::GetStatusRequest(), look.status, timeout));
  v1::ListChannelsRequest channels;
  channels.set_limit(kLinksWatched);
  RETURN_IF_ERROR(control.Call(channels, look.channels, timeout));
  RETURN_IF_ERROR(control.Call(v1::ListTransfersRequest(), look.transfers, timeout));
  v1::ListHandOversRequest hand_overs;
  hand_overs.set_only_failed(true);
  RETURN_IF_ERROR(control.Call(hand_overs, look.hand_overs, timeout));
  look.time = std::chrono::steady_clock::now();
  return look;
}

Activity::Activity(const Look& before, const Look& after)
    : now_(after), seconds_(std::chrono::duration<double>(after.time - before.time).count()) {
  const v1::TransferTotals& old = before.transfers.totals();
  const v1::TransferTotals& totals = after.transfers.totals();
  rates_.set_bytes_received(Rate(old.bytes_received(), totals.bytes_received()));
  rates_.set_bytes_sent(Rate(old.bytes_sent(), totals.bytes_sent()));
  rates_.set_bytes_copied(Rate(old.bytes_copied(), totals.bytes_copied()));
  rates_.set_done(Rate(old.done(), totals.done()));
  rates_.set_failed(Rate(old.failed(), totals.failed()));

  auto sessions = ById(after.status.sessions());
  auto earlier = ById(before.channels.channels());
  for (const v1::ChannelInfo& channel : after.channels.channels()) {
    const v1::ChannelInfo* was = earlier[channel.id()];
    // It is new, or else it has only now come among those that are watched.
    if (was == nullptr) {
      was = before.channels.remaining() == 0 ? &v1::ChannelInfo::default_instance() : &channel;
    }
    links_.push_back({&channel, sessions[channel.session()],
                      Rate(was->bytes_received(), channel.bytes_received()),
                      Rate(was->bytes_sent(), channel.bytes_sent())});
  }
  std::ranges::stable_sort(links_, std::greater(), [](const Link& link) {
    return std::pair(link.in + link.out, link.channel->state() != v1::READY);
  });
}

uint64_t Activity::Rate(uint64_t before, uint64_t after) const {
  return after > before ? std::llround(static_cast<double>(after - before) / seconds_) : 0;
}

std::vector<std::string> Activity::Heading() const {
  const v1::GetStatusResponse& status = now_.status;
  uint64_t held = 0;
  uint64_t offers = 0;
  uint64_t claims = 0;
  for (const v1::SessionInfo& session : status.sessions()) {
    held += session.shared_bytes();
    offers += session.offers();
    claims += session.claims() + session.own_claims();
  }
  std::vector<std::string> lines = {
      StrCat("node ", status.node().node_id(), ", up ", Duration(status.uptime_seconds()), ": ",
             Counted(status.sessions_size(), "session"), ", ",
             Counted(links_.size() + now_.channels.remaining(), "link"), ", ", Bytes(held),
             " held"),
      StrCat("bytes/s: ", Bytes(rates_.bytes_received()), " in, ", Bytes(rates_.bytes_sent()),
             " out, ", Bytes(rates_.bytes_copied()), " copied"),
      StrCat("transfers: ", rates_.done(), " done/s, ",
             now_.transfers.transfers_size() + now_.transfers.remaining(), " in flight, ",
             now_.transfers.totals().failed(), " failed since the start"),
      StrCat("hand-overs: ", Counted(offers, "offer"), " and ", Counted(claims, "claim"), " live, ",
             now_.hand_overs.done(), " done, ", now_.hand_overs.failed(), " failed")};
  if (!status.lost_peers().empty()) {
    lines.push_back(
        StrCat(Counted(status.lost_peers_size(), "peer"), " lost; `npulink status` says why"));
  }

  uint64_t rails_down = 0;
  uint64_t fallen_back = 0;
  for (const v1::PeerInfo& peer : status.peers()) {
    fallen_back += peer.fallback().empty() ? 0 : 1;
    for (const v1::RailInfo& rail : peer.rails()) rails_down += rail.up() ? 0 : 1;
  }
  if (rails_down + fallen_back > 0) {
    lines.push_back(StrCat(Counted(rails_down, "rail"), " down, ", Counted(fallen_back, "peer"),
                           " on TCP in place of RoCE; `npulink status` says why"));
  }
  return lines;
}

Activity::Section Activity::Links() const {
  Section section{{"LINK", "UID", "PROGRAM", "TO", "VIA", "STATE", "   IN/s", "  OUT/s"}};
  section.unlisted = now_.channels.remaining();
  for (const auto& [channel, session, in, out] : links_) {
    section.rows.push_back(
        {StrCat(channel->id()), session != nullptr ? StrCat(session->uid()) : "-",
         session != nullptr ? Clip(session->program(), kLongestProgram) : "-", OtherEndOf(*channel),
         channel->transport().empty() ? "-" : channel->transport(),
         absl::AsciiStrToLower(v1::ChannelState_Name(channel->state())), ByteCell(in),
         ByteCell(out)});
  }
  return section;
}

Activity::Section Activity::Transfers() const {
  Section section{
      {"IN FLIGHT", "LINK", "UID", "PEER", "WAY", "   DONE", "     OF", "   AGE", " QUIET"}};
  section.unlisted = now_.transfers.remaining();
  for (const v1::TransferInfo& transfer : now_.transfers.transfers()) {
    section.rows.push_back({transfer.id(), LinkCell(transfer), StrCat(transfer.uid()),
                            transfer.peer(), transfer.direction(), ByteCell(transfer.bytes_done()),
                            ByteCell(transfer.bytes_total()), TimeCell(transfer.age_ms()),
                            TimeCell(transfer.quiet_ms())});
  }
  return section;
}

Activity::Section Activity::Failures() const {
  Section section{{"FAILED", "LINK", "   AGO", "WHY"}};
  for (const v1::FailedTransfer& failure : now_.transfers.failures()) {
    section.rows.push_back({failure.transfer().id(), LinkCell(failure.transfer()),
                            TimeCell(failure.ago_ms()), failure.message()});
  }
  const uint64_t failed = now_.transfers.totals().failed();
  section.unlisted = failed - std::min<uint64_t>(failed, section.rows.size());
  return section;
}

Activity::Section Activity::FailedHandOvers() const {
  Section section{{"FAILED HAND-OVER", "ROLE", "   AGO", "OUTCOME"}};
  for (const v1::HandOverInfo& failure : now_.hand_overs.ended()) {
    section.rows.push_back(
        {failure.key(), failure.role(), TimeCell(failure.ago_ms()), failure.outcome()});
  }
  section.unlisted =
      now_.hand_overs.failed() - std::min<uint64_t>(now_.hand_overs.failed(), section.rows.size());
  return section;
}

std::vector<std::string> Activity::Lines(size_t columns, size_t rows) const {
  std::vector<std::string> lines = Heading();
  std::vector<Section> sections = {Links(), Transfers(), Failures(), FailedHandOvers()};
  std::erase_if(sections, [](const Section& section) { return section.rows.empty(); });

  // Each takes a blank line and its headings, and they share the rest in turns.
  size_t left = rows - std::min(rows, lines.size() + 2 * sections.size());
  for (size_t before = 0; std::exchange(before, left) != left;) {
    for (Section& section : sections) {
      if (left == 0 || section.room == section.rows.size() + (section.unlisted > 0)) continue;
      ++section.room;
      --left;
    }
  }

  for (const Section& section : sections) {
    if (section.room == 0) continue;
    const uint64_t all = section.rows.size() + section.unlisted;
    // The last line counts the rest, unless it is the only one.
    const size_t shown = all <= section.room ? all : std::max<size_t>(section.room - 1, 1);
    Table table(section.headings);
    for (size_t row = 0; row < shown; ++row) table.Add(section.rows[row]);
    lines.emplace_back();
    std::ranges::move(table.ClippedLines(std::max(columns, kColumns)), std::back_inserter(lines));
    if (shown < section.room) lines.push_back(StrCat("and ", all - shown, " more"));
  }
  lines.resize(std::min(lines.size(), rows));
  for (std::string& line : lines) line = Clip(line, columns);
  return lines;
}

void Activity::Write(JsonWriter& json) const {
  const auto number = [&json](const char* key, uint64_t value) {
    json.Key(key);
    json.Uint64(value);
  };
  const auto message = [&json](const char* key, const auto& value) {
    json.Key(key);
    WriteMessage(value, json);
  };
  json.StartObject();
  json.Key("seconds");
  json.Double(seconds_);
  message("per_second", rates_);
  json.Key("links");
  json.StartArray();
  for (const Link& link : links_) {
    json.StartObject();
    message("channel", *link.channel);
    number("received_per_second", link.in);
    number("sent_per_second", link.out);
    json.EndObject();
  }
  json.EndArray();
  number("more_links", now_.channels.remaining());
  WriteFields(now_.transfers, json);
  message("hand_overs", now_.hand_overs);
  json.EndObject();
}

}  // namespace npulink::cli
