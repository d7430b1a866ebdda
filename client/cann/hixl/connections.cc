#include "client/cann/hixl/connections.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cann/common/option_text.h"
#include "client/cann/hixl/options.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::hixl {
namespace {

using base::Clock;
using base::TimeLeft;

// For the steps that have no time-out from the program, or come after it has run out.
constexpr std::chrono::milliseconds kPartingTimeout{1000};
// Only a transfer shows that a peer has died. So after this long without one, an automatic
// connection is dialled again, in case another engine has the name by now.
constexpr std::chrono::seconds kTrustedPause{1};

absl::Status NotConnected(const std::string& name) {
  return absl::FailedPreconditionError(
      absl::StrCat("this engine is not connected to ", base::Quote(name), "; call Connect first"));
}

}  // namespace

void Connections::DisconnectAll() {
  std::vector<LinkTarget> links;
  {
    const Lock lock(mutex_);
    for (const auto& [name, connection] : std::exchange(connections_, {}))
      links.push_back(connection.link);
  }
  if (!links.empty()) dialler_.Unlink(links, UnlinkMode::kBothEnds, kPartingTimeout);
}

absl::Status Connections::Connect(const std::string& name, Deadline deadline) {
  Lock lock(mutex_);
  RETURN_IF_ERROR(AwaitTurn(name, deadline));
  ASSIGN_OR_RETURN(const Dialled dialled, Dial(name, deadline));
  if (!dialled.was_connected) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("this engine is already connected to ", name));
}

absl::Status Connections::Disconnect(const std::string& name, Deadline deadline) {
  Lock lock(mutex_);
  RETURN_IF_ERROR(AwaitTurn(name, deadline));
  const auto entry = connections_.extract(name);
  if (!entry) return NotConnected(name);
  const LinkTarget& link = entry.mapped().link;
  absl::Status status;
  if (!InUse(link.cluster_id)) {
    Change(name, [&] {
      // Telling the peer spares it a faulted record.
      if (dialler_.Unlink({link}, UnlinkMode::kBothEnds, TimeLeft(deadline))[0].ok()) return;
      status = dialler_.Unlink({link}, UnlinkMode::kForce, kPartingTimeout)[0];
    });
  }
  return entry.mapped().ended ? NotConnected(name) : status;
}

absl::StatusOr<uint64_t> Connections::Find(const std::string& name) {
  const Lock lock(mutex_);
  const auto found = connections_.find(name);
  if (found == connections_.end() || found->second.ended) return NotConnected(name);
  return found->second.link.cluster_id;
}

absl::StatusOr<uint64_t> Connections::Use(const std::string& name, Deadline deadline) {
  if (!automatic_) return Find(name);
  Lock lock(mutex_);
  RETURN_IF_ERROR(AwaitTurn(name, deadline));
  if (const auto found = connections_.find(name); found != connections_.end()) {
    Connection& connection = found->second;
    const Clock::time_point now = Clock::now();
    if (!connection.ended && now - connection.last_used < kTrustedPause) {
      connection.last_used = now;
      return connection.link.cluster_id;
    }
    connection.ended = true;
  }
  ASSIGN_OR_RETURN(const Dialled dialled, Dial(name, deadline));
  return dialled.cluster_id;
}

void Connections::OnFailure(const std::string& name, uint64_t cluster_id) {
  if (!automatic_) return;
  const Lock lock(mutex_);
  const auto found = connections_.find(name);
  if (found != connections_.end() && found->second.link.cluster_id == cluster_id) {
    found->second.ended = true;
  }
}

absl::Status Connections::AwaitTurn(const std::string& name, Deadline deadline) {
  while (changing_.contains(name) && Clock::now() < deadline) changed_.wait_until(mutex_, deadline);
  if (!changing_.contains(name)) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("another thread is still connecting to ", name, ", or disconnecting from it"));
}

void Connections::Change(const std::string& name, absl::FunctionRef<void()> unlocked) {
  changing_.insert(name);
  mutex_.unlock();
  unlocked();
  mutex_.lock();
  changing_.erase(name);
  changed_.notify_all();
}

absl::StatusOr<Connections::Dialled> Connections::Dial(const std::string& name, Deadline deadline) {
  ASSIGN_OR_RETURN(const std::string address, ListenNameOf(name));
  if (address.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("the remote engine ", name, " needs a port"));
  }
  absl::StatusOr<uint64_t> cluster_id;
  Change(name, [&] { cluster_id = dialler_.LinkTo(address, TimeLeft(deadline)); });
  RETURN_IF_ERROR(cluster_id.status());

  const Connection fresh{.link = {*cluster_id, address}, .last_used = Clock::now()};
  const auto [entry, is_new] = connections_.try_emplace(name, fresh);
  const Connection old = std::exchange(entry->second, fresh);
  if (!InUse(old.link.cluster_id)) {
    Change(name, [&] { dialler_.Unlink({old.link}, UnlinkMode::kForce, kPartingTimeout); });
  }
  return Dialled{*cluster_id, !is_new && !old.ended && old.link.cluster_id == *cluster_id};
}

bool Connections::InUse(uint64_t cluster_id) const {
  return std::any_of(connections_.begin(), connections_.end(),
                     [&](const auto& entry) { return entry.second.link.cluster_id == cluster_id; });
}

}  // namespace npulink::hixl
