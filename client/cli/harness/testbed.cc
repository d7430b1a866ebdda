#include "client/cli/harness/testbed.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "client/core/control/control.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::harness {
namespace {

constexpr std::chrono::milliseconds kRetryPause{10};
constexpr std::chrono::seconds kStartTimeout{30};

std::string TemporaryRoot() {
  // The path of a Unix socket has room for 107 bytes.
  constexpr size_t kLongestRoot = 70;
  const char* const root = secure_getenv("TMPDIR");
  return root != nullptr && *root == '/' && std::strlen(root) <= kLongestRoot ? root : "/tmp";
}

absl::Status RemoveFolder(const std::string& folder) {
  // A daemon that is being killed may still add a file.
  std::error_code error;
  for (int attempt = 0; attempt < 100; ++attempt) {
    std::filesystem::remove_all(folder, error);
    if (!error) return absl::OkStatus();
    std::this_thread::sleep_for(kRetryPause);
  }
  return absl::ErrnoToStatus(error.value(), "cannot remove " + folder);
}

std::string ItemJson(int item_id, int device_id, const std::string& ip) {
  return absl::Substitute(R"({"item_id": $0, "device_id": $1$2})", item_id, device_id,
                          ip.empty() ? "" : absl::Substitute(R"(, "ipaddr": "$0")", ip));
}

std::string ItemsJson(int node, const std::optional<RoceRail>& rail, const Cards& cards) {
  if (cards.list.empty())
    return ItemJson(0, 0, rail ? rail->at(node).ip : "") + ", " + ItemJson(1, 1, "");
  const bool two = cards.list.size() > 1;
  const Cards::Card& first = node == 0 ? cards.list.front() : cards.list.back();
  const std::string item = ItemJson(0, first.physical_id, two ? first.ip : "");
  return node == 0 && two ? item + ", " + ItemJson(1, cards.list.back().physical_id, "") : item;
}

}  // namespace

std::vector<std::string> Programs::Helper(const std::string& role) const {
  std::vector<std::string> command = helper;
  command.push_back(role);
  return command;
}

std::vector<std::string> Host::Command(const std::vector<std::string>& command) const {
  std::vector<std::string> words = launcher;
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

absl::Status RunJanitor(const Wire& parent) {
  for (const int ignored : {SIGINT, SIGTERM, SIGHUP}) std::signal(ignored, SIG_IGN);
  std::string folder = TemporaryRoot() + "/npulink-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    const int error = errno;
    return parent.Send(
        Reply(absl::ErrnoToStatus(error, "cannot make a folder in " + TemporaryRoot())));
  }
  Reply made;
  made.text = decltype(made.text)(folder);
  if (parent.Send(made).ok()) parent.Receive<char>().IgnoreError();
  return RemoveFolder(folder);
}

absl::StatusOr<std::unique_ptr<Testbed>> Testbed::Start(const Programs& programs,
                                                        std::vector<Host> hosts,
                                                        const std::optional<RoceRail>& rail,
                                                        bool encrypted, const Cards& cards) {
  std::unique_ptr<Testbed> testbed(new Testbed);
  testbed->hosts_ = std::move(hosts);
  const auto nodes = static_cast<int>(testbed->hosts_.size());
  ASSIGN_OR_RETURN(testbed->janitor_, Process::Spawn({.name = "the set-up",
                                                      .command = programs.Helper(kJanitorRole),
                                                      .outlives_parent = true}));
  ASSIGN_OR_RETURN(const auto replies, Process::Replies({testbed->janitor_.get()}));
  testbed->folder_ = std::string(replies.front().text.view());

  ASSIGN_OR_RETURN(const std::string description, testbed->DescribeCluster(nodes, rail, cards));
  const std::string trusted = encrypted ? "none" : "0.0.0.0/0";
  for (int node = 0; node < nodes; ++node) {
    Process::Options options{
        .name = "the daemon on " + testbed->host(node).ip,
        .command = testbed->host(node).Command(
            {programs.daemon, "--trusted-networks", trusted, "--config", description, "--node-id",
             absl::StrCat(node), "--socket", testbed->socket(node), "--driver",
             cards.list.empty() ? "host" : "ascend", "--strict-roce"}),
        // The daemons then make their cluster key there, and not among the user's own files.
        .variables = {{"XDG_CONFIG_HOME", testbed->folder_}}};
    if (cards.card_lane) options.command.emplace_back("--card-lane");
    ASSIGN_OR_RETURN(testbed->daemons_.emplace_back(), Process::Spawn(options));
  }
  for (int node = 0; node < nodes; ++node) RETURN_IF_ERROR(testbed->WaitUntilServing(node));
  return testbed;
}

Testbed::~Testbed() {
  daemons_.clear();
  if (janitor_) janitor_->Stop().IgnoreError();
}

std::string Testbed::socket(int node) const { return absl::StrCat(folder_, "/", node, ".sock"); }

absl::StatusOr<std::pair<std::string, bool>> Testbed::TransportInUse(int node) const {
  v1::ListLinksResponse response;
  RETURN_IF_ERROR(Call(node, v1::ListLinksRequest(), response));
  if (!response.links().empty()) {
    const v1::LinkInfo& link = response.links(0);
    return std::pair(link.transport(), !link.rails().empty() && link.rails(0).encrypted());
  }
  return absl::InternalError(absl::StrCat("the daemon on ", host(node).ip, " lists no link"));
}

absl::Status Testbed::Call(int node, const google::protobuf::Message& request,
                           google::protobuf::Message& response) const {
  ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(socket(node)));
  return control->Call(request, response);
}

absl::Status Testbed::CheckRunning(std::chrono::milliseconds grace) const {
  for (const auto& daemon : daemons_) RETURN_IF_ERROR(daemon->CheckRunning(grace));
  return absl::OkStatus();
}

double Testbed::CpuSeconds() const {
  double seconds = 0;
  for (const auto& daemon : daemons_) seconds += daemon->CpuSeconds();
  return seconds;
}

absl::Status Testbed::Stop() const {
  for (const auto& daemon : daemons_) RETURN_IF_ERROR(daemon->Stop(SIGTERM));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Testbed::DescribeCluster(int nodes, const std::optional<RoceRail>& rail,
                                                     const Cards& cards) {
  std::vector<std::string> entries;
  for (int node = 0; node < nodes; ++node) {
    ASSIGN_OR_RETURN(control_ports_.emplace_back(), BoundSocket::On(NodeIp(node)));

    entries.push_back(absl::Substitute(
        R"({"node_id": $0, "node_type": "host", "ipaddr": "$1", "port": $2, "item_list": )"
        R"([$3]})",
        node, host(node).ip, control_ports_.back().port(), ItemsJson(node, rail, cards)));
  }
  std::string path = folder_ + "/numa_config.json";
  std::ofstream file(path);
  file << R"({"cluster": [{"cluster_nodes": [)" << absl::StrJoin(entries, ", ")
       << R"(], "nodes_topology": {"type": "star", "protocol": ")" << (rail ? "RDMA" : "TCP")
       << R"(", "topos": []}}]})";
  if (!file.flush()) return absl::ErrnoToStatus(errno, "cannot write " + path);
  return path;
}

absl::Status Testbed::WaitUntilServing(int node) const {
  const auto deadline = std::chrono::steady_clock::now() + kStartTimeout;
  while (true) {
    v1::GetStatusResponse response;
    absl::Status answer = Call(node, v1::GetStatusRequest(), response);
    if (answer.ok() || std::chrono::steady_clock::now() > deadline) return answer;
    RETURN_IF_ERROR(CheckRunning(kRetryPause));
    RETURN_IF_ERROR(DeferredSignals::Check());
  }
}

}  // namespace npulink::harness
