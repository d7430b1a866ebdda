#ifndef NPULINK_TESTS_FUZZ_VICTIM_H_
#define NPULINK_TESTS_FUZZ_VICTIM_H_

// The memory that the ring and lane fuzzers aim at. The sanitizer guards its edges.

#include <algorithm>
#include <memory>

#include "daemon/transfer/channel_access.h"
#include "driver/registry/registry.h"
#include "tests/fuzz/demand.h"
#include "tests/support/bare_client.h"

namespace npulink::fuzz {

class Victim {
 public:
  static constexpr uint32_t kEndpoint = 1;

  // Caches 1 and 2 have two tensors each, and the second is private memory. Region 5 is the
  // session's own, and region 6 another endpoint's.
  Victim() {
    memory->id = 1;
    memory->device = device();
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
    const std::weak_ptr<daemon::SessionResources> left = std::exchange(memory, nullptr);
    Demand(left.expired(), "all work has let go of the memory");
    Demand(std::count(neighbour_->data(), neighbour_->data() + kBytes, std::byte{}) == kBytes,
           "another endpoint's memory is untouched");
  }

  // It has no threads, so each job runs where it is submitted.
  static std::shared_ptr<driver::Device> device() {
    static const std::shared_ptr<driver::Device> host = driver::OpenDevice("host").value();
    return host;
  }

  std::shared_ptr<daemon::ChannelAccess> NewChannelAccess(
      uint64_t channel, uint64_t remote_channel, std::shared_ptr<daemon::DataPath> path) const {
    auto access = std::make_shared<daemon::ChannelAccess>();
    access->endpoint = kEndpoint;
    access->handle = access->channel = channel;
    access->remote_channel = remote_channel;
    access->terms = std::make_shared<daemon::ChannelTerms>(daemon::ChannelTerms{.signals = 2});
    access->path = std::move(path);
    access->session = memory;
    return access;
  }

  std::shared_ptr<daemon::SessionResources> memory = std::make_shared<daemon::SessionResources>();

 private:
  static constexpr int64_t kBytes = 4096;

  const std::shared_ptr<test::HeapMemory> neighbour_ = std::make_shared<test::HeapMemory>(kBytes);
};

}  // namespace npulink::fuzz

#endif  // NPULINK_TESTS_FUZZ_VICTIM_H_
