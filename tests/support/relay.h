// A network between two test daemons that a test can hold, cut and damage. It needs no privilege,
// and the daemons do not know of it. It carries TCP only, so its tests stay out of the guest.

#ifndef NPULINK_TESTS_SUPPORT_RELAY_H_
#define NPULINK_TESTS_SUPPORT_RELAY_H_

#include <array>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/support/daemon.h"

namespace npulink::test {

// Passes on the connections to one port of each of the nodes 0 and 1. A direction is named by the
// node that it leads to, whichever of them dialled. Thread-safe.
class Relay {
 public:
  Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // The node is to listen on port(node) at Cluster::Ip(node), and the other to dial it at this.
  static std::string Ip(int node);
  uint16_t port(int node) const { return doors_.at(node).behind->port(); }

  // Lets `bytes` more through to the node, and keeps all that follows. Nothing is lost.
  void Hold(int toward, uint64_t bytes = 0);
  // In both directions.
  void Hold();
  // Whether bytes are waiting.
  bool IsHolding(int toward) const;

  // Closes every connection, and each new one. What was held is lost.
  void Cut();

  // Ends holds and cuts.
  void Release();

  // Flips one bit, once: the one that comes `bit` bits after the next `marker` on its way to the
  // node. A byte's lowest bit comes first. With no marker, it counts from the next byte.
  void FlipAfter(int toward, std::string marker, uint64_t bit);
  int flips() const;

 private:
  struct Door {
    std::optional<ReservedPort> behind;
    base::UniqueFd listener;
    std::thread acceptor;
  };
  struct Connection {
    // By node.
    std::array<base::UniqueFd, 2> sockets;
    std::array<std::thread, 2> carriers;
    bool cut = false;
  };
  struct Direction {
    std::optional<uint64_t> allowance;
    int waiting = 0;
    std::optional<std::string> marker;
    uint64_t bit = 0;
  };
  class Flipper;

  void Accept(int node);
  void Carry(Connection& connection, int toward);
  // How many of the bytes may pass, once any may. 0 if the connection is cut.
  size_t AwaitPassage(const Connection& connection, int toward, size_t bytes);

  std::array<Door, 2> doors_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // The rest is guarded by mutex_.
  std::list<Connection> connections_;
  std::array<Direction, 2> directions_;
  bool cut_ = false;
  int flips_ = 0;
};

// Like a Cluster of two nodes, with the same addresses for endpoints' names. Each daemon has a
// description in which the other's address is the relays'.
class RelayedCluster {
 public:
  explicit RelayedCluster(const std::vector<std::string>& more_flags = kPatientPeers);

  Daemon& operator[](int node) const { return *daemons_.at(node); }
  // Links, unlinks and the opening of lanes.
  Relay& control() { return control_; }
  // The lane: payload, selections, results, and all of a hand-over.
  Relay& data() { return data_; }

 private:
  Relay control_;
  Relay data_;
  TempDir folder_;
  std::vector<std::unique_ptr<Daemon>> daemons_;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_RELAY_H_
