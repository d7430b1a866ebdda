#include "tests/bench/service_party.h"

#include <deque>
#include <iostream>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "llm_datadist/llm_datadist.h"
#include "tests/bench/measure.h"
#include "tests/support/child.h"

namespace npulink::bench {
namespace {

namespace llm = ::llm_datadist;

constexpr int kFirstPort = 20000;
constexpr int32_t kCallTimeoutMs = 60'000;

class Instances {
 public:
  explicit Instances(const ServiceParty::Options& options) : options_(options) {
    for (int index = 0; index < options.instances; ++index) {
      const uint64_t id = options.cluster + index;
      std::map<llm::AscendString, llm::AscendString> settings = {
          {llm::OPTION_DEVICE_ID, "0"},
          {llm::OPTION_SYNC_CACHE_WAIT_TIME, absl::StrCat(kCallTimeoutMs).c_str()}};
      if (!options.ip.empty()) {
        settings[llm::OPTION_LISTEN_IP_INFO] =
            absl::StrCat(options.ip, ":", kFirstPort + id).c_str();
      }
      Expect(all_.emplace_back(id, llm::LlmRole::kMix).Initialize(settings) == 0,
             "cannot initialize");
    }
    const llm::CacheDesc shape{
        .num_tensors = 1,
        .data_type = llm::DT_UINT8,
        .shape = {static_cast<int64_t>(options.blocks), static_cast<int64_t>(options.block_bytes)}};
    Expect(all_[0].AllocateCache(shape, cache_) == 0, "cannot allocate");
    std::iota(Block(0), Block(options.blocks), options.cluster << 40);
  }

  double Change(bool link, const std::string& ip, uint64_t first, int count) {
    std::vector<llm::ClusterInfo> servers;
    for (uint64_t id = first; id < first + count; ++id) {
      servers.push_back(
          {.remote_cluster_id = id,
           .remote_ip_infos = {{ip.c_str(), static_cast<uint16_t>(kFirstPort + id)}}});
    }
    std::vector<llm::Status> results;
    return Seconds([&] {
      Expect((link ? all_[0].LinkLlmClusters(servers, results, kCallTimeoutMs)
                   : all_[0].UnlinkLlmClusters(servers, results, kCallTimeoutMs)) == 0,
             "cannot link or unlink");
    });
  }

  ServiceParty::Pulls Pull(uint64_t server, uint64_t pieces, int milliseconds, int pause_us) {
    const auto sources = Tables(pieces);
    const auto destinations = Tables(pieces);
    std::vector<double> times;
    const double total = Seconds([&] {
      const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
      do {
        const size_t turn = times.size() % sources.size();
        llm::Status result = 0;
        times.push_back(Seconds([&] {
          result = all_[0].PullKvBlocks({server, 1}, cache_, sources[turn], destinations[turn],
                                        {.tensor_num_per_layer = 1});
        }));
        if (result != 0) throw std::runtime_error("cannot pull");
        if (pause_us > 0) std::this_thread::sleep_for(std::chrono::microseconds(pause_us));
      } while (std::chrono::steady_clock::now() < end);
    });
    // Lets the others of a crowd finish.
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds / 8));
    for (size_t turn = 0; turn < std::min(times.size(), sources.size()); ++turn) {
      for (uint64_t i = 0; i < pieces; ++i) Check(server, sources[turn][i], destinations[turn][i]);
    }
    std::ranges::sort(times);
    return {Median(times), times[times.size() * 99 / 100],
            static_cast<double>(times.size() * pieces * options_.block_bytes) / total};
  }

 private:
  uint64_t* Block(uint64_t index) const {
    return reinterpret_cast<uint64_t*>(cache_.tensor_addrs[0] + index * options_.block_bytes);
  }

  // And spoils it, so that a later pull cannot pass on this one's work.
  void Check(uint64_t server, uint64_t source, uint64_t destination) const {
    uint64_t expected = (server << 40) + (Block(source) - Block(0));
    for (uint64_t* word = Block(destination); word != Block(destination + 1); ++word) {
      if (std::exchange(*word, UINT64_MAX) != expected++) throw std::runtime_error("a wrong byte");
    }
  }

  // They cover the pool once.
  std::vector<std::vector<uint64_t>> Tables(uint64_t pieces) {
    std::vector<uint64_t> blocks(options_.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    std::vector<std::vector<uint64_t>> tables;
    for (uint64_t at = 0; at + pieces <= blocks.size(); at += pieces) {
      tables.emplace_back(blocks.data() + at, blocks.data() + at + pieces);
    }
    return tables;
  }

  const ServiceParty::Options options_;
  std::deque<llm::LlmDataDist> all_;
  llm::Cache cache_{};
  std::mt19937_64 random_{1};
};

const test::ChildProgram kParty("party", [](const std::vector<std::string>& words) {
  Instances own({std::stoul(words.at(0)), words.at(1), std::stoul(words.at(2)),
                 std::stoul(words.at(3)), std::stoi(words.at(4))});
  std::cout << "ready\n";
  std::string verb;
  std::string ip;
  uint64_t server = 0;
  int count = 0;
  int length = 0;
  while (std::cin >> verb >> ip >> server >> count >> length) {
    if (verb == "cycle") {
      std::vector<double> unlinks;
      const double link = MedianOf(length, [&] {
        const double seconds = own.Change(true, ip, server, count);
        unlinks.push_back(own.Change(false, ip, server, count));
        return seconds;
      });
      std::cout << absl::StrCat(link, " ", Median(unlinks), "\n");
    } else if (int pause_us = 0; verb == "pull" && std::cin >> pause_us) {
      const auto [median, p99, rate] = own.Pull(server, count, length, pause_us);
      std::cout << absl::StrCat(median, " ", p99, " ", rate, "\n");
    } else {
      std::cout << absl::StrCat(own.Change(verb == "link", ip, server, count), "\n");
    }
  }
  return 0;
});

}  // namespace

ServiceParty::ServiceParty(const test::Daemon& daemon, const Options& options)
    : options_(options),
      process_(
          kParty.Command({absl::StrCat(options.cluster), options.ip, absl::StrCat(options.blocks),
                          absl::StrCat(options.block_bytes), absl::StrCat(options.instances)}),
          daemon.ClientEnvironment()) {
  process_.ReadLine(4 * test::kPatience);
}

std::string ServiceParty::Ask(const std::string& verb, const ServiceParty& server, int count,
                              int repeats) {
  process_.WriteLine(absl::StrCat(verb, " ", server.options_.ip, " ", server.options_.cluster, " ",
                                  count, " ", repeats));
  return process_.ReadLine(4 * test::kPatience);
}

std::pair<double, double> ServiceParty::Cycle(const ServiceParty& server, int count, int repeats) {
  std::pair<double, double> medians;
  std::istringstream(Ask("cycle", server, count, repeats)) >> medians.first >> medians.second;
  return medians;
}

void ServiceParty::StartPulls(const ServiceParty& server, uint64_t pieces, int milliseconds,
                              int pause_us) {
  process_.WriteLine(absl::StrCat("pull - ", server.options_.cluster, " ", pieces, " ",
                                  milliseconds, " ", pause_us));
}

ServiceParty::Pulls ServiceParty::AwaitPulls() {
  Pulls pulls;
  std::istringstream(process_.ReadLine(4 * test::kPatience)) >> pulls.median_seconds >>
      pulls.p99_seconds >> pulls.bytes_per_second;
  return pulls;
}

}  // namespace npulink::bench
