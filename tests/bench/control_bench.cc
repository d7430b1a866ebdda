// What channels and streams cost, through the HCOMM and ACL APIs, between two daemons, against a
// bare gRPC server in the same run. docs/performance.md has the method.
//
//   control_bench [CHANNELS]

#include <arpa/inet.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "acl/acl.h"
#include "hcomm/hcomm_res.h"
#include "tests/bench/echo.h"
#include "tests/bench/measure.h"
#include "tests/support/child.h"
#include "tests/support/daemon.h"

namespace npulink::bench {
namespace {

using Handles = std::vector<ChannelHandle>;

constexpr uint32_t kMostChannels = 1 << 20;
constexpr uint32_t kBurst = 10'000;
constexpr int kRounds = 21;

void Succeeds(int code) {
  if (code == 0) return;
  const char* message = aclGetRecentErrMsg();
  Expect(false, absl::StrCat("code ", code, ": ", message != nullptr ? message : ""));
}

EndpointDesc EndpointOn(int node) {
  EndpointDesc description;
  EndpointDescInit(&description, 1);
  description.protocol = COMM_PROTOCOL_ROCE;
  description.loc.locType = ENDPOINT_LOC_TYPE_HOST;
  description.commAddr.type = COMM_ADDR_TYPE_IP_V4;
  inet_pton(AF_INET, test::Cluster::Ip(node).c_str(), &description.commAddr.addr);
  return description;
}

// One node's ends of channels that are named by number.
class Ends {
 public:
  Ends(int node, const std::string& socket) : node_(node) {
    setenv("NPULINK_SOCKET", socket.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    Succeeds(aclrtSetDevice(0));
    const EndpointDesc own = EndpointOn(node);
    Succeeds(HcommEndpointCreate(&own, &endpoint_));
  }

  void Describe(uint32_t count) {
    names_.resize(count);
    descriptions_.resize(count);
    HcommChannelDescInit(descriptions_.data(), count);
    for (uint32_t i = 0; i < count; ++i) {
      names_[i] = absl::StrCat("channel-", next_number_++);
      descriptions_[i].channelName = names_[i].c_str();
      descriptions_[i].remoteEndpoint = EndpointOn(1 - node_);
      descriptions_[i].exchangeAllMems = true;
    }
  }

  // Returns when those last described are ready.
  Handles Connect() {
    Handles handles(descriptions_.size());
    Succeeds(HcommChannelCreate(endpoint_, COMM_ENGINE_CPU, descriptions_.data(), handles.size(),
                                handles.data()));
    std::vector<int32_t> statuses(handles.size());
    do {
      Succeeds(HcommChannelGetStatus(handles.data(), handles.size(), statuses.data()));
    } while (std::ranges::max(statuses) == 1);
    Expect(std::ranges::max(statuses) == 0, "a channel has failed");
    return handles;
  }

 private:
  int node_;
  EndpointHandle endpoint_ = nullptr;
  uint64_t next_number_ = 0;
  std::vector<std::string> names_;
  std::vector<HcommChannelDesc> descriptions_;
};

// Takes one command a line, and answers each: a count to describe, "connect" or "destroy".
const test::ChildProgram kOtherEnds("ends", [](const std::vector<std::string>& socket) {
  Ends ends(1, socket.at(0));
  Handles last;
  for (std::string command; std::getline(std::cin, command); std::cout << "done\n") {
    if (command == "connect") {
      last = ends.Connect();
    } else if (command == "destroy") {
      Succeeds(HcommChannelDestroy(last.data(), last.size()));
    } else {
      ends.Describe(std::stoul(command));
    }
  }
  return 0;
});

double ResidentBytes(pid_t pid) {
  const std::vector<std::string> pages =
      absl::StrSplit(test::ReadFile(absl::StrCat("/proc/", pid, "/statm")), ' ');
  return std::stod(pages.at(1)) * getpagesize();
}

class Bench {
 public:
  void Run(uint32_t channels) {
    std::printf("%-44s %12s %22s\n", "", "measured", "against gRPC");
    Streams();
    Burst();
    Crowd(channels);
  }

 private:
  static void Report(const std::string& what, const std::string& measured,
                     const std::string& ratio = "") {
    absl::PrintF("%-44s %12s %22s\n", what, measured, ratio);
  }

  void Tell(const std::string& command) {
    other_.WriteLine(command);
    other_.ReadLine();
  }

  // The time is from the first create until both sides have seen all ready.
  Handles Connect(uint32_t count, double& seconds) {
    Tell(std::to_string(count));
    ends_.Describe(count);
    Handles handles;
    seconds = Seconds([&] {
      other_.WriteLine("connect");
      handles = ends_.Connect();
      other_.ReadLine();
    });
    return handles;
  }

  void Streams() {
    constexpr int kTasks = 2000;
    constexpr size_t kBytes = 64;
    aclrtStream stream = nullptr;
    void* memory = nullptr;
    Succeeds(aclrtCreateStream(&stream));
    Succeeds(aclrtMalloc(&memory, 2 * kBytes, ACL_MEM_MALLOC_HUGE_FIRST));
    const auto queue = [memory](aclrtStream on) {
      Succeeds(aclrtMemcpyAsync(static_cast<char*>(memory) + kBytes, kBytes, memory, kBytes,
                                ACL_MEMCPY_DEVICE_TO_DEVICE, on));
    };
    const double round_trip = echo_.EmptyRoundTrip();
    const double task = MedianOf(101, [&] {
      const double seconds = Seconds([&] {
        for (int i = 0; i < kTasks; ++i) queue(stream);
      });
      Succeeds(aclrtSynchronizeStream(stream));
      return seconds / kTasks;
    });
    Report("An empty gRPC round trip", absl::StrFormat("%.0f us", round_trip * 1e6));
    Report("Queueing a copy", absl::StrFormat("%.0f ns", task * 1e9),
           absl::StrFormat("%.0f times cheaper", round_trip / task));

    const auto threads = [this] {
      return test::ThreadsOf(cluster_[0].pid()) + test::ThreadsOf(getpid());
    };
    const int before = threads();
    std::vector<aclrtStream> streams(2000);
    // Two devices, since the vendor's programs count on no more than 1,984 on one.
    for (size_t i = 0; i < streams.size(); ++i) {
      if (i == streams.size() / 2) Succeeds(aclrtSetDevice(1));
      Succeeds(aclrtCreateStream(&streams[i]));
      queue(streams[i]);
    }
    for (aclrtStream each : streams) Succeeds(aclrtSynchronizeStream(each));
    Report("Threads that 2,000 streams add", std::to_string(threads() - before));
    Succeeds(aclrtSetDevice(0));
  }

  void Burst() {
    std::vector<double> times(kRounds);
    std::vector<double> ratios;
    for (double& seconds : times) {
      const Handles handles = Connect(kBurst, seconds);
      Succeeds(HcommChannelDestroy(handles.data(), handles.size()));
      Tell("destroy");
      ratios.push_back(seconds / echo_.EmptyRoundTrip());
    }
    Report("10,000 channels ready", absl::StrFormat("%.1f ms", Median(times) * 1e3),
           absl::StrFormat("%.0f round trips", Median(ratios)));
  }

  void Crowd(uint32_t channels) {
    const std::array<double, 2> before = {ResidentBytes(cluster_[0].pid()),
                                          ResidentBytes(cluster_[1].pid())};
    Handles all;
    for (double seconds = 0; all.size() < channels;) {
      const Handles more = Connect(std::min<uint32_t>(kBurst, channels - all.size()), seconds);
      all.insert(all.end(), more.begin(), more.end());
    }
    const double grown = std::max(ResidentBytes(cluster_[0].pid()) - before[0],
                                  ResidentBytes(cluster_[1].pid()) - before[1]);
    Report("Daemon memory a channel", absl::StrFormat("%.0f B", grown / channels));

    Status("in order", all);
    std::ranges::shuffle(all, std::mt19937(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    Status("shuffled", all);
  }

  void Status(const char* order, const Handles& handles) {
    std::vector<double> echoes;
    const double status = MedianOf(kRounds, [&] {
      echoes.push_back(echo_.RoundTrip(static_cast<int>(handles.size())));
      std::vector<int32_t> statuses(handles.size(), -1);
      const double seconds = Seconds([&] {
        Succeeds(HcommChannelGetStatus(handles.data(), handles.size(), statuses.data()));
      });
      Expect(statuses == std::vector<int32_t>(handles.size()), "a channel is not ready");
      return seconds;
    });
    Report(absl::StrCat("Status of ", handles.size(), " channels, ", order),
           absl::StrFormat("%.1f ms", status * 1e3),
           absl::StrFormat("%.2f of an echo", status / Median(echoes)));
  }

  const test::Cluster cluster_;
  const Echo echo_;
  test::Process other_{kOtherEnds.Command({cluster_[1].socket()})};
  Ends ends_{0, cluster_[0].socket()};
};

}  // namespace
}  // namespace npulink::bench

int main(int argc, char** argv) try {
  if (const auto exit_code = npulink::test::RunIfChild({argv + 1, argv + argc})) return *exit_code;
  npulink::bench::Bench().Run(argc > 1 ? std::stoul(argv[1]) : npulink::bench::kMostChannels);
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "control_bench: " << failure.what() << '\n';
  return 1;
}
