// Latency, links, fairness and scale, each beside its yardstick. tests/bench/run calls it, and
// reads its lines: a name and a number, in seconds, bytes or bytes a second.
//
// Usage: service_bench shm|tcp [SHRINK [PART]]

#include <netinet/tcp.h>

#include <deque>
#include <fstream>
#include <iostream>
#include <numeric>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/cli/harness/loopback.h"
#include "tests/bench/echo.h"
#include "tests/bench/measure.h"
#include "tests/bench/service_party.h"
#include "tests/support/child.h"

namespace npulink::bench {
namespace {

constexpr uint64_t kBulkBlockBytes = 128 << 10;

void Report(const std::string& name, double value) {
  std::cout << name << ' ' << value << std::endl;
}

// A small request and a reply of 4 KiB, between two threads that block or poll.
double BareRoundTrip(bool polling) {
  const harness::BoundSocket listener = Expect(harness::BoundSocket::On(harness::NodeIp(0)));
  const base::UniqueFd client = Expect(harness::BoundSocket::On(harness::NodeIp(1))).fd;
  Expect(listen(listener.fd.get(), 1) == 0 &&
             connect(client.get(), reinterpret_cast<const sockaddr*>(&listener.address),
                     sizeof(listener.address)) == 0,
         "cannot connect");
  const base::UniqueFd server(accept4(listener.fd.get(), nullptr, nullptr, SOCK_CLOEXEC));
  const int on = 1;
  for (const int end : {client.get(), server.get()}) {
    setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  const auto receive = [polling](const base::UniqueFd& end, char* to, ssize_t bytes) {
    while (bytes > 0) {
      const ssize_t got = recv(end.get(), to, bytes, polling ? MSG_DONTWAIT : 0);
      if (got == 0 || (got < 0 && errno != EAGAIN)) return false;
      if (got < 0) sched_yield();
      bytes -= std::max<ssize_t>(got, 0);
    }
    return true;
  };
  const std::jthread answering([&] {
    std::array<char, 4096> bytes{};
    while (receive(server, bytes.data(), 64)) {
      send(server.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
  });
  std::array<char, 4096> bytes{};
  const double median = MedianOf(3001, [&] {
    return Seconds([&] {
      send(client.get(), bytes.data(), 64, MSG_NOSIGNAL);
      receive(client, bytes.data(), std::ssize(bytes));
    });
  });
  shutdown(client.get(), SHUT_WR);
  return median;
}

// Fresh daemons with their default settings. Servers are on the last, and clients on the first.
class Site {
 public:
  explicit Site(int nodes) : config_({.nodes = nodes}) {
    for (int node = 0; node < nodes; ++node) {
      daemons_.emplace_back(
          std::vector<std::string>{"--config", config_.path(), "--node-id", absl::StrCat(node)});
    }
  }

  ServiceParty& Server(uint64_t blocks = 1, uint64_t block_bytes = 4096, int instances = 1) {
    const std::string ip = test::ClusterConfig::Ip(static_cast<int>(daemons_.size()) - 1);
    last_cluster_ += instances;
    return parties_.emplace_back(
        daemons_.back(),
        ServiceParty::Options{last_cluster_ - instances + 1, ip, blocks, block_bytes, instances});
  }

  ServiceParty& ClientOf(const ServiceParty& server, uint64_t blocks = 1,
                         uint64_t block_bytes = 4096) {
    ServiceParty& client = parties_.emplace_back(
        daemons_.front(), ServiceParty::Options{++last_cluster_, "", blocks, block_bytes});
    client.Link(server);
    return client;
  }

  // How far the work raises the daemons' resident memory at its peak.
  template <typename Work>
  double Growth(Work work) {
    // They fault registered memory in by themselves.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    int64_t growth = 0;
    for (const test::Daemon& daemon : daemons_) {
      std::ofstream(absl::StrCat("/proc/", daemon.pid(), "/clear_refs")) << "5";
      growth -= test::MemoryOf(daemon.pid(), "VmRSS");
    }
    work();
    for (const test::Daemon& daemon : daemons_) growth += test::MemoryOf(daemon.pid(), "VmHWM");
    return static_cast<double>(growth);
  }

 private:
  const test::ClusterConfig config_;
  std::deque<test::Daemon> daemons_;
  std::deque<ServiceParty> parties_;
  uint64_t last_cluster_ = 0;
};

class Bench {
 public:
  Bench(int nodes, int shrink) : nodes_(nodes), shrink_(shrink) {}

  void Latency() const {
    Site site(nodes_);
    const ServiceParty& server = site.Server(256);
    ServiceParty& client = site.ClientOf(server, 256);
    const Echo echo;
    std::array<std::vector<double>, 4> rounds;
    for (int round = 0; round <= 4 / shrink_; ++round) {
      client.StartPulls(server, 1, 300 / shrink_);
      rounds[0].push_back(client.AwaitPulls().median_seconds);
      rounds[1].push_back(echo.EmptyRoundTrip());
      rounds[2].push_back(BareRoundTrip(false));
      rounds[3].push_back(BareRoundTrip(true));
    }
    Report("small_pull", Median(rounds[0]));
    Report("grpc_round_trip", Median(rounds[1]));
    Report("socket_round_trip", Median(rounds[2]));
    Report("polled_round_trip", Median(rounds[3]));
  }

  void Links() const {
    Site site(nodes_);
    const ServiceParty& server = site.Server(1, 4096, 64);
    ServiceParty& client = site.ClientOf(server);
    client.Unlink(server);
    const Echo echo;
    std::map<std::string, std::vector<double>> rounds;
    for (int round = 0; round <= 6 / shrink_; ++round) {
      for (const int count : {1, 64}) {
        const auto [link, unlink] = client.Cycle(server, count, 1 + 100 / shrink_);
        rounds[absl::StrCat("link_", count)].push_back(link);
        rounds[absl::StrCat("unlink_", count)].push_back(unlink);
      }
      rounds["grpc_beside_links"].push_back(echo.EmptyRoundTrip());
    }
    for (const auto& [name, samples] : rounds) Report(name, Median(samples));
  }

  void Fairness() const {
    constexpr int kPairs = 16;
    const uint64_t pool_blocks = 8192 / shrink_;
    const uint64_t pull_blocks = pool_blocks / kPairs / 4;
    Site site(nodes_);
    const ServiceParty& bulk_server = site.Server(pool_blocks, kBulkBlockBytes);
    ServiceParty& bulk = site.ClientOf(bulk_server, pool_blocks, kBulkBlockBytes);
    const ServiceParty& small_server = site.Server(256);
    ServiceParty& small = site.ClientOf(small_server, 256);
    std::vector<std::pair<const ServiceParty*, ServiceParty*>> pairs;
    for (int pair = 0; pair < kPairs; ++pair) {
      const ServiceParty& server = site.Server(pool_blocks / kPairs, kBulkBlockBytes);
      pairs.emplace_back(&server, &site.ClientOf(server, pool_blocks / kPairs, kBulkBlockBytes));
    }

    std::map<std::string, std::vector<double>> rounds;
    for (int round = 0; round <= 2 / shrink_; ++round) {
      bulk.StartPulls(bulk_server, pool_blocks / 4, 1200 / shrink_);
      small.StartPulls(small_server, 1, 1000 / shrink_, 300);
      const ServiceParty::Pulls beside = small.AwaitPulls();
      rounds["small_beside_bulk"].push_back(beside.median_seconds);
      rounds["small_beside_bulk_p99"].push_back(beside.p99_seconds);
      rounds["bulk_beside_small"].push_back(bulk.AwaitPulls().bytes_per_second);

      bulk.StartPulls(bulk_server, pull_blocks, 1000 / shrink_);
      rounds["one_pair"].push_back(bulk.AwaitPulls().bytes_per_second);
      for (const auto& [server, client] : pairs)
        client->StartPulls(*server, pull_blocks, 1500 / shrink_);
      std::vector<double> shares;
      shares.reserve(kPairs);
      for (const auto& [server, client] : pairs)
        shares.push_back(client->AwaitPulls().bytes_per_second);
      rounds["all_pairs"].push_back(std::accumulate(shares.begin(), shares.end(), 0.0));
      rounds["largest_over_least_share"].push_back(std::ranges::max(shares) /
                                                   std::ranges::min(shares));
    }
    for (const auto& [name, samples] : rounds) Report(name, Median(samples));
  }

  void Scale() const {
    for (const int times : {1, 10}) {
      const uint64_t pieces = times * 40'000 / shrink_;
      const int links = times * 400 / shrink_;
      double seconds = 0;
      const auto report = [&](const char* what, double growth) {
        Report(absl::StrCat(what, "_time_", times), seconds);
        Report(absl::StrCat(what, "_memory_", times), growth);
      };
      {
        Site site(nodes_);
        const ServiceParty& server = site.Server(800'000 / shrink_, 584);
        ServiceParty& client = site.ClientOf(server, 800'000 / shrink_, 584);
        report("pieces", site.Growth([&] {
          client.StartPulls(server, pieces, 800 / shrink_);
          seconds = client.AwaitPulls().median_seconds;
        }));
      }
      {
        Site site(nodes_);
        const ServiceParty& server = site.Server(1, 4096, links);
        ServiceParty& client = site.ClientOf(server);
        client.Unlink(server);
        report("links", site.Growth([&] { seconds = client.Cycle(server, links, 9).first; }));
      }
      Site site(nodes_);
      const ServiceParty& server = site.Server();
      site.ClientOf(server);
      report("clients", site.Growth([&] {
        seconds = Seconds([&] {
          for (int count = 0; count < times * std::max(10 / shrink_, 1); ++count) {
            ServiceParty& client = site.ClientOf(server);
            client.StartPulls(server, 1, 0);
            client.AwaitPulls();
          }
        });
      }));
    }
  }

 private:
  const int nodes_;
  const int shrink_;
};

}  // namespace
}  // namespace npulink::bench

int main(int argc, char** argv) try {
  using npulink::bench::Bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (const std::optional<int> code = npulink::test::RunIfChild(words)) return *code;
  const Bench bench(words.at(0) == "shm" ? 1 : 2, words.size() > 1 ? std::stoi(words[1]) : 1);
  for (const auto& [name, part] : {std::pair("latency", &Bench::Latency),
                                   {"links", &Bench::Links},
                                   {"fairness", &Bench::Fairness},
                                   {"scale", &Bench::Scale}}) {
    if (words.size() < 3 || words[2] == name) (bench.*part)();
  }
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
