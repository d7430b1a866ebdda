// Real daemons for tests. A test program that uses them says DEPENDS npulinkd.

#ifndef NPULINK_TESTS_SUPPORT_DAEMON_H_
#define NPULINK_TESTS_SUPPORT_DAEMON_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "proto/base/unique_fd.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

// To read these, include npulink/v1/operator.pb.h.
namespace npulink::v1 {
class GetStatusResponse;
class ListLinksResponse;
class ListTransfersResponse;
}  // namespace npulink::v1

namespace npulink::test {

// A TCP port that the kernel gives to nobody else while the object lives. Nothing listens on it,
// and a server that sets SO_REUSEADDR can take it any number of times.
class ReservedPort {
 public:
  explicit ReservedPort(const std::string& ipv4);

  uint16_t port() const { return port_; }
  int socket() const { return socket_.get(); }

 private:
  base::UniqueFd socket_;
  uint16_t port_ = 0;
};

// Returns when the process answers on the socket. Throws if it ends first.
void WaitUntilServing(const Process& daemon, const std::string& socket);

class Daemon {
 public:
  // Starts npulinkd on a socket of its own, and returns when it answers. With no flags it is one
  // node with eight devices.
  explicit Daemon(const std::vector<std::string>& flags = {});
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  // Stops it. The test fails if it had crashed or does not end cleanly; a failed test gets its log.
  ~Daemon();

  const std::string& socket() const { return socket_; }
  // Points a child process at this daemon.
  Environment ClientEnvironment() const { return {{"NPULINK_SOCKET", socket_}}; }
  pid_t pid() const { return process_->pid(); }
  std::string Log() const { return process_->Stderr(); }
  // The daemon closes the connection of a call a moment after it, so compare with Eventually().
  Resources resources() const { return ResourcesOf(pid()); }

  // Each call makes its own connection, and throws if there is no answer.
  v1::GetStatusResponse Status() const;
  v1::ListLinksResponse Links() const;
  v1::ListTransfersResponse Transfers() const;

  void Freeze() const { process_->Freeze(); }
  void Thaw() const { process_->Thaw(); }
  // SIGKILL.
  void Kill();
  // SIGTERM. Returns the exit code.
  int Stop();
  // Kills it if it is running, and starts it again with the same flags and socket.
  void Restart();

 private:
  void Start();

  TempDir folder_;
  std::string socket_;
  std::vector<std::string> command_;
  std::unique_ptr<Process> process_;
  bool ended_by_test_ = false;
};

// So that a peer which a test freezes, or a loaded machine holds up, is not lost meanwhile.
inline const std::vector<std::string> kPatientPeers = {"--peer-timeout", "60000"};

struct ClusterOptions {
  int nodes = 2;
  int devices = 8;
  // TCP or RDMA.
  std::string protocol = "TCP";
  // For every daemon.
  std::vector<std::string> flags;
  // False for the daemon's own limit on silence.
  bool patient = true;
  // As on an Ascend server, the cards have addresses that the host lacks, and
  // the host has two NICs.
  bool host_nics = false;
};

// A numa_config.json for nodes on loopback: node N is 127.0.0.(N+1), with a reserved control port.
class ClusterConfig {
 public:
  explicit ClusterConfig(const ClusterOptions& options = {});

  static std::string Ip(int node);
  const ReservedPort& control(int node) const { return ports_.at(node); }
  const std::string& path() const { return path_; }

 private:
  TempDir folder_;
  std::vector<ReservedPort> ports_;
  std::string path_;
};

// A running daemon for each node of a ClusterConfig. Each has two I/O threads, so that work crosses
// threads on any machine.
class Cluster {
 public:
  explicit Cluster(const ClusterOptions& options = {});

  Daemon& operator[](int node) const { return *daemons_.at(node); }
  static std::string Ip(int node) { return ClusterConfig::Ip(node); }
  const ClusterConfig& config() const { return config_; }

 private:
  ClusterConfig config_;
  std::vector<std::unique_ptr<Daemon>> daemons_;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_DAEMON_H_
