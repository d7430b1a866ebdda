#include "tests/integration/other_user.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <iostream>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "client/core/control/control.h"
#include "npulink/stream.h"
#include "proto/base/status_macros.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using google::protobuf::Message;
using Words = std::vector<std::string>;

constexpr uint64_t kPuppetBlockBytes = 4096;

std::unique_ptr<Message> MessageNamed(const std::string& name) {
  const auto* type =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(name);
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

class Puppet {
 public:
  absl::StatusOr<std::string> Obey(const Words& words) {
    const std::string& verb = words.at(0);
    if (verb == "call") return Call(words);
    if (verb == "watch") return Watch();
    if (verb == "watched") return watched_.get_future().get();
    if (verb == "pull") return Pull(std::stoull(words.at(1)));
    if (verb == "link") {
      ASSIGN_OR_RETURN(const uint64_t cluster, endpoint_->LinkTo(words.at(1), kPatience));
      return absl::StrCat(cluster);
    }
    if (verb == "await") {
      const std::chrono::milliseconds patience(std::stoi(words.at(1)));
      ASSIGN_OR_RETURN(const auto statuses, session_->AwaitChannels(channels_, patience));
      return absl::StrCat(static_cast<int>(statuses.at(0)));
    }
    return Act(words).ToString();
  }

 private:
  absl::Status Act(const Words& words) {
    const std::string& verb = words.at(0);
    if (verb == "open") return Open(std::stoull(words.at(1)), words.at(2));
    if (verb == "allocate") return session_->Allocate(0, std::stoull(words.at(1))).status();
    if (verb == "unlink") {
      const LinkTarget target{std::stoull(words.at(1)), words.at(2)};
      return endpoint_->Unlink({target}, UnlinkMode::kBothEnds, kPatience).at(0);
    }
    if (verb == "meet") {
      const ChannelOptions options{words.at(1), words.at(2), words.at(3) == "dial"};
      ASSIGN_OR_RETURN(channels_, endpoint_->OpenChannels({options}, kPatience));
      return absl::OkStatus();
    }
    if (verb != "stream") return absl::InvalidArgumentError(verb);
    ASSIGN_OR_RETURN(context_, Context::Create(*session_, 0));
    return absl::OkStatus();
  }

  absl::Status Open(uint64_t cluster, const std::string& name) {
    ASSIGN_OR_RETURN(session_, Session::Attach());
    ASSIGN_OR_RETURN(endpoint_, Endpoint::Open(*session_, {.cluster_id = cluster, .name = name}));
    own_.assign(kPuppetBlockBytes, cluster);
    RETURN_IF_ERROR(endpoint_->RegisterCache(1, {{own_.data()}, 1, kPuppetBlockBytes}));
    return endpoint_->RegisterCache(2, {{pulled_.data()}, 1, kPuppetBlockBytes});
  }

  absl::StatusOr<std::string> Pull(uint64_t cluster) {
    const uint64_t block = 0;
    const Blocks from{1, 0, 1, {&block, 1}, 0, kPuppetBlockBytes};
    const Blocks to{2, 0, 1, {&block, 1}, 0, kPuppetBlockBytes};
    RETURN_IF_ERROR(endpoint_->Pull(cluster, absl::MakeConstSpan(&from, 1),
                                    absl::MakeConstSpan(&to, 1), kPatience));
    const auto [least, most] = std::ranges::minmax(pulled_);
    return least == most ? absl::StrCat(int{least}) : "mixed bytes";
  }

  static absl::StatusOr<std::string> Call(const Words& words) {
    ASSIGN_OR_RETURN(const auto control, internal::Control::Connect(""));
    const std::unique_ptr<Message> request = MessageNamed(words.at(1));
    const std::unique_ptr<Message> response = MessageNamed(words.at(2));
    request->ParseFromString(absl::HexStringToBytes(words.at(3)));
    const absl::Status status = control->Call(*request, *response);
    return absl::StrCat(status.raw_code(), " ",
                        absl::BytesToHexString(response->SerializeAsString()));
  }

  absl::StatusOr<std::string> Watch() {
    ASSIGN_OR_RETURN(auto connection, internal::Control::Connect(""));
    std::thread([this, control = std::move(connection)] {
      v1::WatchChannelsResponse response;
      control
          ->Watch(v1::WatchChannelsRequest(), response,
                  [&] {
                    if (response.changes().empty()) {
                      watching_.set_value();
                    } else {
                      watched_.set_value(response.changes(0).name());
                    }
                    return response.changes().empty();
                  })
          .IgnoreError();
    }).detach();
    watching_.get_future().wait();
    return "OK";
  }

  std::vector<uint8_t> own_;
  std::vector<uint8_t> pulled_ = std::vector<uint8_t>(kPuppetBlockBytes);
  std::optional<Session> session_;
  std::unique_ptr<Endpoint> endpoint_;
  std::optional<Context> context_;
  std::vector<ChannelId> channels_;
  std::promise<void> watching_;
  std::promise<std::string> watched_;
};

const ChildProgram kPuppet("other-user", [](const Words& arguments) {
  if (setuid(std::stoul(arguments.at(0))) != 0) return 1;
  Puppet puppet;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<std::string> answer = puppet.Obey(absl::StrSplit(line, ' '));
    std::cout << answer.value_or(answer.status().ToString()) + "\n";
  }
  return 0;
});

}  // namespace

OtherUser::OtherUser(const Daemon& daemon, uid_t uid)
    : process_(kPuppet.Command({absl::StrCat(uid)}), daemon.ClientEnvironment()) {
  namespace fs = std::filesystem;
  fs::permissions(fs::path(daemon.socket()).parent_path(), fs::perms::group_exec,
                  fs::perm_options::add);
}

absl::Status OtherUser::Call(const Message& request, Message& response) {
  const std::pair<std::string, std::string> answer =
      absl::StrSplit(Do("call", request.GetTypeName(), response.GetTypeName(),
                        absl::BytesToHexString(request.SerializeAsString())),
                     ' ');
  INFO(answer.first);
  REQUIRE(response.ParseFromString(absl::HexStringToBytes(answer.second)));
  return {static_cast<absl::StatusCode>(std::stoi(answer.first)), ""};
}

v1::GetStatusResponse OtherUser::Status() {
  v1::GetStatusResponse status;
  REQUIRE_OK(Call(v1::GetStatusRequest(), status));
  return status;
}

void ReloadSettings(const Daemon& daemon, const TempDir& folder, const std::string& contents,
                    const std::string& outcome) {
  folder.Write(kSettingsName, contents);
  const size_t logged = daemon.Log().size();
  REQUIRE(kill(daemon.pid(), SIGHUP) == 0);
  REQUIRE(Eventually([&] { return daemon.Log().find(outcome, logged) != std::string::npos; }));
}

}  // namespace npulink::test
