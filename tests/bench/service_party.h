#ifndef NPULINK_TESTS_BENCH_SERVICE_PARTY_H_
#define NPULINK_TESTS_BENCH_SERVICE_PARTY_H_

// A process of service_bench, which uses only the LLM-DataDist API.

#include <string>
#include <vector>

#include "tests/support/daemon.h"

namespace npulink::bench {

class ServiceParty {
 public:
  struct Options {
    uint64_t cluster = 0;
    // Empty unless it listens.
    std::string ip;
    uint64_t blocks = 1;
    uint64_t block_bytes = 4096;
    // With the cluster ids that follow. Only the first has a cache.
    int instances = 1;
  };

  struct Pulls {
    double median_seconds = 0;
    double p99_seconds = 0;
    double bytes_per_second = 0;
  };

  ServiceParty(const test::Daemon& daemon, const Options& options);

  void Link(const ServiceParty& server) { Ask("link", server, 1, 0); }
  void Unlink(const ServiceParty& server) { Ask("unlink", server, 1, 0); }
  // The median seconds of a call that links to that many instances, and of one that unlinks them.
  std::pair<double, double> Cycle(const ServiceParty& server, int count, int repeats);

  // Pulls shuffled blocks again and again, at least once, and then checks every byte.
  void StartPulls(const ServiceParty& server, uint64_t pieces, int milliseconds, int pause_us = 0);
  Pulls AwaitPulls();

 private:
  std::string Ask(const std::string& verb, const ServiceParty& server, int count, int repeats);

  const Options options_;
  test::Process process_;
};

}  // namespace npulink::bench

#endif  // NPULINK_TESTS_BENCH_SERVICE_PARTY_H_
