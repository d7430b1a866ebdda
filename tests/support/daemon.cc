#include "tests/support/daemon.h"

#include <array>
#include <csignal>
#include <iostream>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "client/cli/harness/loopback.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"
#include "tests/support/guest.h"
#include "tests/support/verdict.h"

namespace npulink::test {
namespace {

template <typename Request, typename Response>
absl::StatusOr<Response> Ask(const std::string& socket) {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(socket));
  Response response;
  RETURN_IF_ERROR(control->Call(Request(), response));
  return response;
}

template <typename Value>
Value ValueOrThrow(absl::StatusOr<Value> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// A rail has two ends.
bool UsesGuestRails(const ClusterOptions& options) { return OverRoce() && options.nodes == 2; }

std::string NodeJson(int node, uint16_t port, const ClusterOptions& options) {
  constexpr std::array kRailNetworks = {"192.0.2.", "198.51.100."};
  std::vector<std::string> items;
  items.reserve(options.devices);
  for (int device = 0; device < options.devices; ++device) {
    std::string card;
    if (options.host_nics) {
      card = absl::Substitute(R"(, "ipaddr": "203.0.113.$0")", 16 * node + device + 1);
    } else if (UsesGuestRails(options) && device < std::ssize(kRailNetworks)) {
      card = absl::Substitute(R"(, "ipaddr": "$0$1")", kRailNetworks.at(device), node + 1);
    }
    items.push_back(absl::Substitute(R"({"item_id": $0, "device_id": $0$1})", device, card));
  }
  const auto networks =
      UsesGuestRails(options) ? kRailNetworks : std::array{"127.0.1.", "127.0.2."};
  const std::string nics =
      absl::Substitute(R"(, "host_nic_list": [{"ipaddr": "$0$2"}, {"ipaddr": "$1$2"}])",
                       networks[0], networks[1], node + 1);
  return absl::Substitute(
      R"({"node_id": $0, "node_type": "host", "ipaddr": "$1", "port": $2, "item_list": [$3]$4})",
      node, ClusterConfig::Ip(node), port, absl::StrJoin(items, ", "),
      options.host_nics ? nics : "");
}

}  // namespace

ReservedPort::ReservedPort(const std::string& ipv4) {
  harness::BoundSocket bound = ValueOrThrow(harness::BoundSocket::On(ipv4));
  port_ = bound.port();
  socket_ = std::move(bound.fd);
}

void WaitUntilServing(const Process& daemon, const std::string& socket) {
  absl::Status last;
  const bool serving = Eventually([&] {
    if (const std::optional<int> code = daemon.TryWait()) {
      throw std::runtime_error(absl::StrCat("the daemon ended at start with code ", *code));
    }
    last = Ask<v1::GetStatusRequest, v1::GetStatusResponse>(socket).status();
    return last.ok();
  });
  if (!serving) throw std::runtime_error("the daemon does not answer: " + last.ToString());
}

Daemon::Daemon(const std::vector<std::string>& flags)
    : socket_(folder_.Path("npulink.sock")),
      command_{ProgramPath("npulinkd"), "--socket", socket_} {
  command_.insert(command_.end(), flags.begin(), flags.end());
  Start();
}

Daemon::~Daemon() {
  if (ended_by_test_) return;
  kill(pid(), SIGTERM);
  kill(pid(), SIGCONT);
  const std::optional<int> code = process_->TryWait(kPatience);
  if (code == 0) return;
  std::cout << "FAILED: daemon " << pid()
            << (code ? absl::StrCat(" ended with code ", *code) : " ignored SIGTERM") << '\n';
  MarkFailed();
}

v1::GetStatusResponse Daemon::Status() const {
  return ValueOrThrow(Ask<v1::GetStatusRequest, v1::GetStatusResponse>(socket_));
}

v1::ListLinksResponse Daemon::Links() const {
  return ValueOrThrow(Ask<v1::ListLinksRequest, v1::ListLinksResponse>(socket_));
}

v1::ListTransfersResponse Daemon::Transfers() const {
  return ValueOrThrow(Ask<v1::ListTransfersRequest, v1::ListTransfersResponse>(socket_));
}

void Daemon::Kill() {
  if (!ended_by_test_ && !process_->IsRunning()) throw std::runtime_error("the daemon had crashed");
  ended_by_test_ = true;
  process_->Kill();
}

int Daemon::Stop() {
  ended_by_test_ = true;
  process_->Signal(SIGTERM);
  process_->Thaw();
  return process_->Wait();
}

void Daemon::Restart() {
  Kill();
  Start();
}

void Daemon::Start() {
  process_ = std::make_unique<Process>(command_);
  WaitUntilServing(*process_, socket_);
  ended_by_test_ = false;
}

ClusterConfig::ClusterConfig(const ClusterOptions& options) {
  std::vector<std::string> nodes;
  for (int node = 0; node < options.nodes; ++node) {
    ports_.emplace_back(Ip(node));
    nodes.push_back(NodeJson(node, ports_.back().port(), options));
  }
  path_ = folder_.Write(
      "numa_config.json",
      absl::Substitute(R"({"cluster": [{"cluster_nodes": [$0], )"
                       R"("nodes_topology": {"type": "star", "protocol": "$1", "topos": []}}]})",
                       absl::StrJoin(nodes, ",\n"),
                       UsesGuestRails(options) ? "RDMA" : options.protocol));
}

std::string ClusterConfig::Ip(int node) { return harness::NodeIp(node); }

Cluster::Cluster(const ClusterOptions& options) : config_(options) {
  for (int node = 0; node < options.nodes; ++node) {
    std::vector<std::string> flags = {"--config",         config_.path(), "--node-id",
                                      absl::StrCat(node), "--io-threads", "2"};
    if (UsesGuestRails(options)) flags.emplace_back("--strict-roce");
    if (options.patient) flags.insert(flags.end(), kPatientPeers.begin(), kPatientPeers.end());
    flags.insert(flags.end(), options.flags.begin(), options.flags.end());
    daemons_.push_back(std::make_unique<Daemon>(flags));
  }
}

}  // namespace npulink::test
