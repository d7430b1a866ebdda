#include "daemon/discovery/registrar.h"

#include <netdb.h>
#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "config/text.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::milliseconds kShortestPause{50};
constexpr int kRenewalsPerLease = 3;
constexpr timeval kProbePatience{.tv_usec = 500'000};

// The result is true only if the host itself says that nothing listens there. Silence proves
// nothing.
bool RefusesConnections(const config::HostPort& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.ip.ToString().c_str(), absl::StrCat(address.port).c_str(), &hints,
                  &found) != 0) {
    return false;
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  const base::UniqueFd probe(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  setsockopt(probe.get(), SOL_SOCKET, SO_SNDTIMEO, &kProbePatience, sizeof(kProbePatience));
  return connect(probe.get(), found->ai_addr, found->ai_addrlen) != 0 && errno == ECONNREFUSED;
}

}  // namespace

Registrar::Registrar(EtcdOptions options, int node_id, config::HostPort address,
                     std::string node_record, Listener& listener)
    : options_(std::move(options)),
      node_id_(node_id),
      address_(address),
      node_key_(NodeKey(options_.prefix, node_id)),
      endpoint_keys_(EndpointKeys(options_.prefix, node_id)),
      listener_(listener),
      wanted_{{node_key_, std::move(node_record)}},
      thread_([this] { Run(); }) {}

void Registrar::Stop() {
  {
    const base::Lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Registrar::Publish(const std::string& key, std::optional<std::string> value) {
  const base::Lock lock(mutex_);
  if (value) {
    wanted_[key] = *std::move(value);
  } else {
    wanted_.erase(key);
  }
  changed_ = true;
  wake_.notify_one();
}

void Registrar::Run() {
  pthread_setname_np(pthread_self(), "etcd");
  absl::BitGen random;
  for (size_t turn = 0;; ++turn) {
    const EtcdOptions::Member& member = options_.members[turn % options_.members.size()];
    const absl::Status failure = Serve(member);
    if (failure.ok()) return;
    Announce({Standing::State::kUnreachable, member.url, base::Printable(failure.message())});
    // The pause grows once a round of members, and varies so that a fleet does not move in step.
    if (turn % options_.members.size() == 0) pause_ *= 2;
    pause_ = std::clamp<std::chrono::milliseconds>(pause_, kShortestPause, kLongestPause);
    base::Lock lock(mutex_);
    if (wake_.wait_for(lock, pause_ * absl::Uniform(random, 0.5, 1.0), [this] {
          mutex_.AssertHeld();
          return stopping_;
        })) {
      return;
    }
  }
}

absl::Status Registrar::Serve(const EtcdOptions::Member& member) {
  ASSIGN_OR_RETURN(const auto secrets, options_.ReadSecrets());
  const auto client = EtcdClient::Create(member.target, secrets, options_.prefix);
  RETURN_IF_ERROR(HoldLease(*client));
  {
    ASSIGN_OR_RETURN(EtcdClient::Snapshot snapshot, client->List());
    std::ranges::stable_sort(snapshot.entries, {}, &EtcdEntry::created);
    Absorb(snapshot.entries, /*complete=*/true);
    client->Watch(snapshot.revision, [this](absl::StatusOr<std::vector<EtcdEntry>> entries) {
      if (entries.ok()) return Absorb(*entries, /*complete=*/false);
      const base::Lock lock(mutex_);
      watch_ = entries.status();
      wake_.notify_one();
    });
  }

  const auto period = std::chrono::milliseconds(options_.lease) / kRenewalsPerLease;
  for (auto renewal = driver::Clock::now() + period;;) {
    base::Lock lock(mutex_);
    wake_.wait_until(lock, renewal, [this] {
      mutex_.AssertHeld();
      return stopping_ || !watch_.ok() || (changed_ && !awaits_echo_);
    });
    if (stopping_) break;
    RETURN_IF_ERROR(watch_);
    lock.unlock();
    if (driver::Clock::now() >= renewal) {
      renewal = driver::Clock::now() + period;
      ASSIGN_OR_RETURN(const bool held, client->Renew(lease_));
      if (!held) return absl::NotFoundError("this daemon's lease is lost");
      pause_ = {};
    }
    RETURN_IF_ERROR(Reconcile(*client, member.url));
  }
  client->Revoke(lease_).IgnoreError();
  return absl::OkStatus();
}

absl::Status Registrar::HoldLease(EtcdClient& client) {
  if (lease_ != 0) {
    ASSIGN_OR_RETURN(const bool held, client.Renew(lease_));
    if (held) return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(lease_, client.Grant(options_.lease));
  return absl::OkStatus();
}

absl::Status Registrar::Reconcile(EtcdClient& client, const std::string& url) {
  base::Lock lock(mutex_);
  changed_ = false;
  const auto found = stored_.find(node_key_);
  const EtcdEntry holder = found == stored_.end() ? EtcdEntry{} : found->second;
  const EtcdClient::Writes writes = Differences();
  // A key without a lease is no daemon's.
  const bool contested = holder.lease != 0 && holder.lease != lease_;
  awaits_echo_ = !writes.empty();
  lock.unlock();

  if (holder.lease == lease_) {
    has_joined_ = true;
    Announce({Standing::State::kJoined, url});
  } else if (const absl::Status taken = contested ? CheckAbandoned(holder) : absl::OkStatus();
             !taken.ok()) {
    // Only a change of the key, or the next renewal, is a reason to look again.
    Announce({Standing::State::kRefused, url, std::string(taken.message())});
    return absl::OkStatus();
  }
  if (writes.empty()) return absl::OkStatus();
  return client.WriteIf(node_key_, holder.modified, writes, lease_);
}

absl::Status Registrar::CheckAbandoned(const EtcdEntry& entry) const {
  const absl::StatusOr<NodeRecord> record = NodeRecord::Read(entry.value.value_or(""), node_id_);
  const std::optional<config::HostPort> other = record.ok() ? record->node.control() : std::nullopt;
  // One that has lost the id never takes it back, so two daemons cannot take turns for ever.
  if (other && !has_joined_ && (*other == address_ || RefusesConnections(*other))) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(
      absl::StrCat("node id ", node_id_, " is taken by ",
                   other ? "the daemon at " + other->ToString() : "another",
                   "; stop that one, or give this one another --node-id"));
}

EtcdClient::Writes Registrar::Differences() const {
  EtcdClient::Writes writes;
  const auto consider = [&](const std::string& key, const std::string& value) {
    mutex_.AssertHeld();
    const auto found = stored_.find(key);
    if (found != stored_.end() && found->second.value == value && found->second.lease == lease_) {
      return;
    }
    if (writes.size() < EtcdClient::kMaxWrites) writes.emplace_back(key, value);
  };
  // Others hear of a node before they hear of its endpoints.
  consider(node_key_, wanted_.at(node_key_));
  for (const auto& [key, entry] : stored_) {
    if (writes.size() < EtcdClient::kMaxWrites && !wanted_.contains(key)) {
      writes.emplace_back(key, std::nullopt);
    }
  }
  for (const auto& [key, value] : wanted_) {
    if (key != node_key_) consider(key, value);
  }
  return writes;
}

void Registrar::Absorb(const std::vector<EtcdEntry>& entries, bool complete) {
  std::vector<Record> records;
  std::vector<const EtcdEntry*> own;
  for (const EtcdEntry& entry : entries) {
    if (entry.key == node_key_ || absl::StartsWith(entry.key, endpoint_keys_)) {
      own.push_back(&entry);
    } else if (std::optional<Record> record = Record::Read(options_.prefix, entry)) {
      records.push_back(*std::move(record));
    }
  }
  if (complete || !records.empty()) listener_.OnRecords(std::move(records), complete);
  if (!complete && own.empty()) return;

  const base::Lock lock(mutex_);
  if (complete) {
    stored_.clear();
    watch_ = absl::OkStatus();
  }
  for (const EtcdEntry* entry : own) {
    if (entry->value) {
      stored_[entry->key] = *entry;
    } else {
      stored_.erase(entry->key);
    }
  }
  changed_ = true;
  awaits_echo_ = false;
  wake_.notify_one();
}

void Registrar::Announce(Standing standing) {
  if (standing == standing_) return;
  standing_ = standing;
  listener_.OnStanding(std::move(standing));
}

}  // namespace npulink::daemon
