#ifndef NPULINK_TESTS_FUZZ_VICTIM_H_
#define NPULINK_TESTS_FUZZ_VICTIM_H_

// The memory that the ring and lane fuzzers aim at. The sanitizer guards its edges.

#include <algorithm>
#include <memory>

#include "daemon/transfer/conduit.h"
#include "driver/registry.h"
#include "tests/fuzz/demand.h"
#include "tests/support/bare_client.h"

namespace npulink::fuzz {

class Victim {
 public:
  static constexpr uint32_t kEndpoint = 1;

  // Caches 1 and 2 have two tensors each, and the second is private memory. Region 5 is the
  // session's own, and region 6 another endpoint's.
  Victim() {
    memory->owner = 1;
    memory->device = &device();
    memory->workers = &workers();
    std::vector<std::shared_ptr<daemon::Region>> regions;
    for (uint64_t id = 1; id <= 6; ++id) {
      const auto bytes = id == 6 ? neighbour_ : std::make_shared<test::HeapMemory>(kBytes);
      if (id != 6) std::memset(bytes->data(), 1, kBytes);
      regions.push_back(test::RegionOf(bytes, id, id < 5 ? kEndpoint : 2 * (id - 5), kBytes << id));
      if (id == 3 || id == 4) regions.back()->data = nullptr;
    }
    Demand(memory->space
               .Add(regions, {{{kEndpoint, 1}, {1, 2}, 4, kBytes / 4},
                              {{kEndpoint, 2}, {3, 4}, 4, kBytes / 4}})
               .ok(),
           "the memory can be registered");
  }

  ~Victim() {
    const std::weak_ptr<daemon::ClientMemory> left = std::exchange(memory, nullptr);
    Demand(left.expired(), "all work has let go of the memory");
    Demand(std::count(neighbour_->data(), neighbour_->data() + kBytes, std::byte{}) == kBytes,
           "another endpoint's memory is untouched");
  }

  static driver::Device& device() {
    static const std::unique_ptr<driver::Device> host = driver::OpenDevice("host").value();
    return *host;
  }

  // They have stopped, so each job runs where it is submitted.
  static driver::WorkerPool& workers() {
    static driver::WorkerPool pool(0);
    pool.Stop();
    return pool;
  }

  std::shared_ptr<daemon::Conduit> NewConduit(uint64_t channel, uint64_t remote_channel,
                                              std::shared_ptr<daemon::Path> path) const {
    auto conduit = std::make_shared<daemon::Conduit>();
    conduit->endpoint = kEndpoint;
    conduit->handle = conduit->channel = channel;
    conduit->remote_channel = remote_channel;
    conduit->terms = std::make_shared<daemon::Terms>(daemon::Terms{.signals = 2});
    conduit->path = std::move(path);
    conduit->memory = memory;
    return conduit;
  }

  std::shared_ptr<daemon::ClientMemory> memory = std::make_shared<daemon::ClientMemory>();

 private:
  static constexpr int64_t kBytes = 4096;

  const std::shared_ptr<test::HeapMemory> neighbour_ = std::make_shared<test::HeapMemory>(kBytes);
};

}  // namespace npulink::fuzz

#endif  // NPULINK_TESTS_FUZZ_VICTIM_H_
