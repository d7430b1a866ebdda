#include "tests/support/relay.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "absl/types/span.h"

namespace npulink::test {
namespace {

constexpr int kPortAttempts = 100;
constexpr size_t kCarriedBytes = 64 << 10;

// `attach` is bind or connect.
bool Attach(const base::UniqueFd& fd, const std::string& ip, uint16_t port,
            decltype(&connect) attach) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  return inet_pton(AF_INET, ip.c_str(), &address.sin_addr) == 1 &&
         attach(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
}

// A socket that is bound there, or none.
base::UniqueFd SocketAt(const std::string& ip, uint16_t port) {
  base::UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!Attach(fd, ip, port, bind)) fd.reset();
  return fd;
}

}  // namespace

// Follows one direction of one connection, since a marker and its bit may lie in different reads.
class Relay::Flipper {
 public:
  // Returns whether it flipped a bit.
  bool Pass(absl::Span<char> bytes, Direction& direction) {
    if (direction.marker) Search(bytes, direction);
    if (!bit_) return false;
    if (*bit_ / 8 >= bytes.size()) {
      *bit_ -= 8 * bytes.size();
      return false;
    }
    bytes[*bit_ / 8] ^= static_cast<char>(1 << *bit_ % 8);
    bit_.reset();
    return true;
  }

 private:
  void Search(absl::Span<const char> bytes, Direction& direction) {
    const size_t earlier = recent_.size();
    recent_.append(bytes.data(), bytes.size());
    const size_t found = recent_.find(*direction.marker);
    if (found == std::string::npos) {
      recent_.erase(0, recent_.size() - std::min(recent_.size(), direction.marker->size() - 1));
      return;
    }
    bit_ = 8 * (found + direction.marker->size() - earlier) + direction.bit;
    direction.marker.reset();
    recent_.clear();
  }

  std::string recent_;
  // From the start of the bytes that pass next.
  std::optional<uint64_t> bit_;
};

Relay::Relay() {
  for (int node = 0; node < 2; ++node) {
    // A daemon tells its peer a data port's number, so both addresses must have the same one free.
    Door& door = doors_.at(node);
    for (int attempt = 0; attempt < kPortAttempts && !door.listener.valid(); ++attempt) {
      door.behind.emplace(Cluster::Ip(node));
      door.listener = SocketAt(Ip(node), port(node));
    }
    if (listen(door.listener.get(), SOMAXCONN) != 0) {
      throw std::runtime_error("the relay cannot listen at " + Ip(node));
    }
  }
  for (int node = 0; node < 2; ++node) {
    doors_.at(node).acceptor = std::thread(&Relay::Accept, this, node);
  }
}

Relay::~Relay() {
  Cut();
  for (Door& door : doors_) {
    shutdown(door.listener.get(), SHUT_RDWR);
    door.acceptor.join();
  }
  for (Connection& connection : connections_) {
    for (std::thread& carrier : connection.carriers) carrier.join();
  }
}

std::string Relay::Ip(int node) { return absl::StrCat("127.0.1.", node + 1); }

void Relay::Hold(int toward, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  directions_.at(toward).allowance = bytes;
  changed_.notify_all();
}

void Relay::Hold() {
  Hold(0);
  Hold(1);
}

bool Relay::IsHolding(int toward) const {
  const std::lock_guard lock(mutex_);
  const Direction& direction = directions_.at(toward);
  return direction.allowance == 0 && direction.waiting > 0;
}

void Relay::Cut() {
  const std::lock_guard lock(mutex_);
  cut_ = true;
  for (Connection& connection : connections_) {
    connection.cut = true;
    for (const base::UniqueFd& socket : connection.sockets) shutdown(socket.get(), SHUT_RDWR);
  }
  changed_.notify_all();
}

void Relay::Release() {
  const std::lock_guard lock(mutex_);
  cut_ = false;
  for (Direction& direction : directions_) direction.allowance.reset();
  changed_.notify_all();
}

void Relay::FlipAfter(int toward, std::string marker, uint64_t bit) {
  const std::lock_guard lock(mutex_);
  directions_.at(toward).marker = std::move(marker);
  directions_.at(toward).bit = bit;
}

int Relay::flips() const {
  const std::lock_guard lock(mutex_);
  return flips_;
}

void Relay::Accept(int node) {
  while (true) {
    base::UniqueFd caller(accept4(doors_.at(node).listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!caller.valid() && errno != EINTR && errno != ECONNABORTED) return;
    const std::lock_guard lock(mutex_);
    if (!caller.valid() || cut_) continue;
    // A daemon knows its caller by the source address.
    base::UniqueFd callee = SocketAt(Cluster::Ip(1 - node), 0);
    if (!Attach(callee, Cluster::Ip(node), port(node), connect)) continue;
    Connection& connection = connections_.emplace_back();
    connection.sockets.at(node) = std::move(callee);
    connection.sockets.at(1 - node) = std::move(caller);
    for (int toward = 0; toward < 2; ++toward) {
      const int on = 1;
      setsockopt(connection.sockets.at(toward).get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      connection.carriers.at(toward) =
          std::thread(&Relay::Carry, this, std::ref(connection), toward);
    }
  }
}

void Relay::Carry(Connection& connection, int toward) {
  const int from = connection.sockets.at(1 - toward).get();
  const int to = connection.sockets.at(toward).get();
  std::vector<char> buffer(kCarriedBytes);
  absl::Span<char> left;
  Flipper flipper;
  while (true) {
    if (left.empty()) {
      const ssize_t received = TEMP_FAILURE_RETRY(recv(from, buffer.data(), buffer.size(), 0));
      if (received <= 0) break;
      left = absl::MakeSpan(buffer).first(received);
      const std::lock_guard lock(mutex_);
      if (flipper.Pass(left, directions_.at(toward))) ++flips_;
    }
    const size_t passing = AwaitPassage(connection, toward, left.size());
    const ssize_t sent = TEMP_FAILURE_RETRY(send(to, left.data(), passing, MSG_NOSIGNAL));
    if (sent <= 0) break;
    left.remove_prefix(sent);
  }
  // The end of the stream is held like a byte.
  AwaitPassage(connection, toward, 1);
  shutdown(to, SHUT_WR);
}

size_t Relay::AwaitPassage(const Connection& connection, int toward, size_t bytes) {
  std::unique_lock lock(mutex_);
  Direction& direction = directions_.at(toward);
  ++direction.waiting;
  changed_.wait(lock, [&] { return connection.cut || direction.allowance != 0; });
  --direction.waiting;
  if (connection.cut) return 0;
  if (!direction.allowance) return bytes;
  bytes = std::min<uint64_t>(bytes, *direction.allowance);
  *direction.allowance -= bytes;
  return bytes;
}

RelayedCluster::RelayedCluster(const std::vector<std::string>& more_flags) {
  for (int node = 0; node < 2; ++node) {
    const int other = 1 - node;
    // The other's true address is given to a device, so that names at it lead to that node.
    const std::string description = absl::Substitute(
        R"({"cluster": [{"cluster_nodes": [
              {"node_id": $0, "node_type": "host", "ipaddr": "$1", "port": $2,
               "data_panel": {"avail_ports": "$3"},
               "item_list": [{"item_id": 0, "device_id": 0}, {"item_id": 1, "device_id": 1}]},
              {"node_id": $4, "node_type": "host", "ipaddr": "$5", "port": $6,
               "item_list": [{"item_id": 0, "device_id": 0, "ipaddr": "$7"},
                             {"item_id": 1, "device_id": 1}]}],
            "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]})",
        node, Cluster::Ip(node), control_.port(node), data_.port(node), other, Relay::Ip(other),
        control_.port(other), Cluster::Ip(other));
    const std::string path = folder_.Write(absl::StrCat("node", node, ".json"), description);
    std::vector<std::string> flags = {"--config",         path,           "--node-id",
                                      absl::StrCat(node), "--io-threads", "2"};
    flags.insert(flags.end(), more_flags.begin(), more_flags.end());
    daemons_.push_back(std::make_unique<Daemon>(flags));
  }
}

}  // namespace npulink::test
