// What hand-overs cost beside plain pulls, and how their cancels scale. docs/performance.md has the
// figures.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <functional>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "npulink/endpoint.h"
#include "tests/support/daemon.h"

namespace npulink::test {
namespace {

constexpr std::chrono::seconds kTimeout{120};
constexpr uint64_t kBlocks = 64;

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

double Seconds(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

// The two take turns. Each gives its time, and the result is the median of their ratios.
void Compare(const char* what, int rounds, const std::function<double()>& one,
             const std::function<double()>& other) {
  std::vector<std::array<double, 3>> pairs;
  for (int round = 0; round < rounds; ++round) {
    const double first = one();
    const double second = other();
    pairs.push_back({first / second, first, second});
  }
  std::ranges::sort(pairs);
  const auto [ratio, first, second] = pairs[pairs.size() / 2];
  std::printf("| %s | %.0f µs | %.0f µs | %.2f |\n", what, first * 1e6, second * 1e6, ratio);
}

struct Rank {
  Rank(const Daemon& daemon, const EndpointOptions& options, const KvLayout& layout)
      : session(Must(Session::Attach(daemon.socket()))),
        endpoint(Must(Endpoint::Open(session, options))),
        cache{1, layout},
        block_bytes(uint64_t{layout.kv_heads} / layout.tp_size * layout.head_size * 2 *
                    layout.block_tokens) {
    CacheLayout tensors{.blocks = kBlocks, .block_bytes = block_bytes};
    for (uint32_t tensor = 0; tensor < 2 * layout.layers; ++tensor) {
      tensors.tensors.push_back(Must(session.Allocate(0, kBlocks * block_bytes)));
    }
    Must(endpoint->RegisterCache(cache.id, tensors));
  }

  Session session;
  std::unique_ptr<Endpoint> endpoint;
  KvCache cache;
  uint64_t block_bytes;
};

// The decode has links to one prefill of its own shape, with cluster id 100, and to `ranks` that
// share the heads.
struct Model {
  Model(const Cluster& cluster, KvLayout layout, uint32_t ranks)
      : decode(cluster[0], {.cluster_id = 200}, layout),
        whole(cluster[1], {.cluster_id = 100, .name = Cluster::Ip(1) + ":26100"}, layout) {
    Must(decode.endpoint->LinkTo(Cluster::Ip(1) + ":26100", kTimeout));
    layout.tp_size = ranks;
    for (layout.tp_rank = 0; layout.tp_rank < ranks; ++layout.tp_rank) {
      const std::string name = absl::StrCat(Cluster::Ip(1), ":", 26000 + layout.tp_rank);
      prefills.emplace_back(
          cluster[1], EndpointOptions{.cluster_id = layout.tp_rank + 1, .name = name}, layout);
      sources.push_back(Must(decode.endpoint->LinkTo(name, kTimeout)));
    }
  }

  Operation StartClaim(const std::string& key, const std::vector<uint64_t>& blocks) const {
    return Must(decode.endpoint->StartClaim({.key = key,
                                             .sources = sources,
                                             .caches = {decode.cache},
                                             .blocks = blocks,
                                             .timeout = kTimeout}));
  }

  double TimeClaim(const std::vector<uint64_t>& blocks) {
    const std::string key = absl::StrCat(++keys);
    std::vector<Offer> offers;
    for (const Rank& rank : prefills) {
      offers.push_back(Must(rank.endpoint->StartOffer({key, {rank.cache}, blocks, kTimeout})));
      // This returns once the daemon has taken the offer before it.
      Must(rank.endpoint->Resolve(uint64_t{200}, kTimeout));
    }
    const double time = Seconds([&] { Must(StartClaim(key, blocks).Wait()); });
    for (const Offer& offer : offers) Must(offer.Wait());
    return time;
  }

  double TimePull(const std::vector<uint64_t>& blocks) const {
    const Blocks part{.cache = 1,
                      .tensor_count = 2 * decode.cache.layout.layers,
                      .indices = blocks,
                      .length = decode.block_bytes};
    const Selection selection = absl::MakeConstSpan(&part, 1);
    Must(whole.endpoint->Resolve(uint64_t{200}, kTimeout));
    return Seconds(
        [&] { Must(decode.endpoint->Pull(uint64_t{100}, selection, selection, kTimeout)); });
  }

  // Gives the time at which the median claim ended, and that of the last.
  std::pair<double, double> TimeCrowd(int count, const std::vector<uint64_t>& blocks) {
    std::vector<Offer> offers;
    offers.reserve(count);
    for (int i = 1; i <= count; ++i)
      offers.push_back(Must(prefills[0].endpoint->StartOffer(
          {absl::StrCat(keys + i), {prefills[0].cache}, blocks, kTimeout})));
    Must(prefills[0].endpoint->Resolve(uint64_t{200}, kTimeout));
    std::vector<std::promise<double>> ends(count);
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) {
      const uint64_t first = i % (kBlocks / blocks.size()) * blocks.size();
      std::vector<uint64_t> own(blocks.size());
      std::iota(own.begin(), own.end(), first);
      StartClaim(absl::StrCat(++keys), own).OnEnd([&ends, i, began](const absl::Status& result) {
        ends[i].set_value(
            result.ok()
                ? std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count()
                : NAN);
      });
    }
    std::vector<double> times(count);
    std::ranges::transform(ends, times.begin(), [](auto& end) { return end.get_future().get(); });
    for (const Offer& offer : offers) Must(offer.Wait());
    std::ranges::sort(times);
    return {times[count / 2], times.back()};
  }

  // Each layer takes longer to compute than to move. Gives the time from the last to the claim's
  // end.
  double TimeLastLayer(const std::vector<uint64_t>& blocks, double layer_seconds) {
    const std::string key = absl::StrCat(++keys);
    const Offer offer =
        Must(prefills[0].endpoint->StartOffer({key, {prefills[0].cache}, blocks, kTimeout, 0}));
    const Operation claim = StartClaim(key, blocks);
    const uint32_t layers = decode.cache.layout.layers;
    for (uint32_t ready = 1; ready < layers; ++ready) {
      Must(offer.SetReady(ready));
      std::this_thread::sleep_for(std::chrono::duration<double>(3 * layer_seconds));
    }
    return Seconds([&] {
      Must(offer.SetReady(layers));
      Must(claim.Wait());
    });
  }

  double TimeCancels(int count) {
    std::vector<Operation> claims;
    claims.reserve(count);
    for (int i = 0; i < count; ++i) claims.push_back(StartClaim(absl::StrCat(++keys), {0}));
    TimeClaim({1});
    return Seconds([&] {
      for (const Operation& claim : claims) claim.Cancel().IgnoreError();
    });
  }

  Rank decode;
  Rank whole;
  std::deque<Rank> prefills;
  std::vector<uint64_t> sources;
  uint64_t keys = 0;
};

void Measure() {
  const Cluster cluster({.flags = {"--io-threads", "1"}});
  const KvLayout llama{.layers = 80,
                       .kv_heads = 8,
                       .head_size = 128,
                       .element_type = "bfloat16",
                       .element_bytes = 2,
                       .block_tokens = 16};
  std::vector<uint64_t> half(kBlocks / 2);
  std::ranges::generate(half, [next = 0]() mutable { return next++ * 27 % kBlocks; });
  std::puts("| Case | Time | Against | Ratio |\n|---|---|---|---|");
  {
    Model model(cluster, llama, 8);
    Compare(
        "A claim of 168 MB from 8 ranks to 1, against a pull (at most 1.43)", 9,
        [&] { return model.TimeClaim(half); }, [&] { return model.TimePull(half); });
  }
  {
    Model model(cluster, llama, 1);
    Compare(
        "A claim of one block of 5 MB, against a pull (at most 1.3)", 101,
        [&] { return model.TimeClaim({3}); }, [&] { return model.TimePull({3}); });
    const double layer = model.TimePull(half) / llama.layers;
    Compare(
        "The end of a claim after its last layer, against one layer's pull (at most 2)", 9,
        [&] { return model.TimeLastLayer(half, layer); },
        [&] { return model.TimePull(half) / llama.layers; });
    Compare(
        "Cancelling 8,000 waiting claims, against 800", 5, [&] { return model.TimeCancels(8000); },
        [&] { return model.TimeCancels(800); });
  }
  {
    KvLayout shallow = llama;
    shallow.layers = 64;
    Model model(cluster, shallow, 1);
    std::pair<double, double> ends;
    Compare(
        "The median of 100 claims of 4 MiB, against the last (at most 0.6)", 9,
        [&] { return (ends = model.TimeCrowd(100, {3})).first; }, [&] { return ends.second; });
  }
  KvLayout small = llama;
  small.layers = 1;
  small.kv_heads = 1;
  Model model(cluster, small, 1);
  Compare(
      "A claim of one block of 8 KB, against a pull", 1001, [&] { return model.TimeClaim({3}); },
      [&] { return model.TimePull({3}); });
}

}  // namespace
}  // namespace npulink::test

int main() { npulink::test::Measure(); }
