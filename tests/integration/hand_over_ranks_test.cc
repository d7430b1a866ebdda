// Hand-overs between unequal numbers of ranks, and layouts that do not fit.

#include <deque>
#include <functional>

#include "absl/strings/str_cat.h"
#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

// Each decode rank, on node 0, is linked to each prefill rank, on node 1.
struct Ranks {
  Ranks(uint32_t prefill_ranks, uint32_t decode_ranks) {
    std::vector<LinkTarget> targets;
    for (uint32_t rank = 0; rank < prefill_ranks; ++rank) {
      targets.push_back({kFar + rank, absl::StrCat(Cluster::Ip(1), ":", 26000 + rank)});
      prefill.emplace_back(cluster[1], EndpointOptions{0, kFar + rank, targets.back().name});
    }
    for (uint32_t rank = 0; rank < decode_ranks; ++rank) {
      const Party& party = decode.emplace_back(cluster[0], EndpointOptions{0, 100 + rank});
      for (const absl::Status& linked : party.endpoint->Link(targets, kPatience)) {
        REQUIRE_OK(linked);
      }
    }
  }

  Cluster cluster;
  std::deque<Party> prefill;
  std::deque<Party> decode;
  uint64_t last_cache = 0;
};

// A model's caches on some of the ranks of each side, with a request in those of prefill.
class Deployment {
 public:
  struct Sharding {
    uint32_t ranks = 1;
    bool heads_first = false;
  };

  Deployment(Ranks& ranks, const std::vector<KvLayout>& model, Sharding from, Sharding to)
      : ranks_(ranks), sources_(from.ranks), destinations_(to.ranks) {
    for (const KvLayout& layout : model) {
      ++ranks.last_cache;
      Spread(layout, from, ranks.prefill, sources_);
      Spread(layout, to, ranks.decode, destinations_);
    }
    for (const std::vector<Pool>& pools : sources_) {
      for (const Pool& pool : pools) pool.Write(kOffered);
    }
  }

  Offer StartOffer(uint32_t rank) const {
    OfferOptions options = sources_[rank][0].Offering("request");
    options.caches = CachesOf(sources_[rank]);
    return Unwrap(ranks_.prefill[rank].endpoint->StartOffer(options));
  }

  ClaimOptions Claiming(uint32_t rank) const {
    ClaimOptions options = destinations_[rank][0].Claiming("request");
    options.caches = CachesOf(destinations_[rank]);
    options.sources.resize(sources_.size());
    std::iota(options.sources.begin(), options.sources.end(), kFar);
    return options;
  }
  Operation StartClaim(uint32_t rank) const {
    return Unwrap(ranks_.decode[rank].endpoint->StartClaim(Claiming(rank)));
  }
  const Pool& destination(uint32_t rank) const { return destinations_[rank][0]; }

  // Every rank takes part, every byte arrives, and every offer is done.
  void CheckHandOver(uint64_t skipped_blocks = 0, bool checksum = false) const {
    const BlockList blocks(kClaimed.begin() + skipped_blocks, kClaimed.end());
    std::vector<Operation> operations;
    for (uint32_t rank = 0; rank < sources_.size(); ++rank) operations.push_back(StartOffer(rank));
    for (uint32_t rank = 0; rank < destinations_.size(); ++rank) {
      ClaimOptions options = Claiming(rank);
      options.blocks = blocks;
      options.skipped_blocks = skipped_blocks;
      options.checksum = checksum;
      operations.push_back(Unwrap(ranks_.decode[rank].endpoint->StartClaim(options)));
    }
    for (const Operation& operation : operations) REQUIRE_OK(ResultOf(operation));
    for (const std::vector<Pool>& pools : destinations_) {
      for (const Pool& pool : pools) CHECK(pool.WrongBytes(blocks, {skipped_blocks}) == 0);
    }
  }

 private:
  using PoolsByRank = std::vector<std::vector<Pool>>;

  void Spread(KvLayout layout, Sharding sharding, std::deque<Party>& parties,
              PoolsByRank& pools) const {
    layout.tp_size = sharding.ranks;
    layout.heads_first = sharding.heads_first;
    for (layout.tp_rank = 0; layout.tp_rank < sharding.ranks; ++layout.tp_rank) {
      const Memory memory = layout.tp_rank % 3 == 1 ? Memory::kPrivate : Memory::kShared;
      pools[layout.tp_rank].emplace_back(parties[layout.tp_rank], layout, memory,
                                         ranks_.last_cache);
    }
  }

  static std::vector<KvCache> CachesOf(const std::vector<Pool>& pools) {
    std::vector<KvCache> caches;
    caches.reserve(pools.size());
    for (const Pool& pool : pools) caches.push_back(pool.cache());
    return caches;
  }

  Ranks& ranks_;
  PoolsByRank sources_;
  PoolsByRank destinations_;
};

KvLayout WithHeads(uint32_t heads) {
  KvLayout layout = SmallModel();
  layout.kv_heads = heads;
  return layout;
}

TEST_CASE("Every pair of 1, 2, 4 and 8 ranks delivers each byte from the right head") {
  Ranks ranks(8, 8);
  for (const uint32_t from : {1, 2, 4, 8}) {
    for (const uint32_t to : {1, 2, 4, 8}) {
      for (const uint32_t heads : {1, 2, 4, 8}) {
        for (const bool heads_first : {false, true}) {
          CAPTURE(from, to, heads, heads_first);
          Deployment(ranks, {WithHeads(heads)}, {from, heads_first}, {to, heads_first})
              .CheckHandOver();
        }
      }
    }
  }
  CHECK(ComesToKeep(ranks.cluster[0], {}));
  CHECK(ComesToKeep(ranks.cluster[1], {}));
}

TEST_CASE("Megabytes of single heads land in their places") {
  Ranks ranks(2, 1);
  KvLayout model = LargeModel();
  model.kv_heads = 2;
  // The second size of head fills no whole cache line.
  model.head_size = GENERATE(128, 200);
  model.layers = 8;
  Deployment(ranks, {model}, {2, false}, {1, false}).CheckHandOver();
}

TEST_CASE("Ranks that do not divide each other, two caches and skipped blocks are handed over") {
  KvLayout latent = WithHeads(1);
  latent.tensors_per_layer = 1;
  KvLayout rotary = latent;
  rotary.head_size = 2;
  const std::vector<std::vector<KvLayout>> models = {
      {WithHeads(6)}, {latent, rotary}, {WithHeads(6), latent}};
  Ranks ranks(3, 3);
  for (size_t model = 0; model < models.size(); ++model) {
    for (const uint32_t from : {3, 2}) {
      for (uint64_t skipped = 0; skipped <= kOffered.size(); ++skipped) {
        CAPTURE(model, from, skipped);
        const bool heads_first = skipped == 1;
        Deployment(ranks, models[model], {from, heads_first}, {5 - from, heads_first})
            .CheckHandOver(skipped, /*checksum=*/from == 3);
      }
    }
  }
}

TEST_CASE("One decode rank's done is not taken for all") {
  Ranks ranks(1, 2);
  const Deployment deployment(ranks, {WithHeads(GENERATE(1, 4))}, {1}, {2});
  const Offer offer = deployment.StartOffer(0);
  CHECK_OK(ResultOf(deployment.StartClaim(0)));
  CHECK_FALSE(offer.Await(kWhile));

  // Nor is the same rank's, said twice.
  CHECK(CodeOf(deployment.StartClaim(0)) == Code::kInvalidArgument);
  CHECK_FALSE(offer.Await(kWhile));

  CHECK_OK(ResultOf(deployment.StartClaim(1)));
  CHECK_OK(ResultOf(offer));
  CHECK(deployment.destination(1).Holds(kClaimed));
}

TEST_CASE("A claim succeeds only when the parts of all prefill ranks have landed") {
  Ranks ranks(2, 1);
  const Deployment deployment(ranks, {SmallModel()}, {2}, {1});
  const Operation claim = deployment.StartClaim(0);
  const Offer first = deployment.StartOffer(0);
  CHECK_FALSE(claim.Await(kWhile));

  if (GENERATE(true, false)) {
    CHECK_OK(ResultOf(deployment.StartOffer(1)));
    CHECK_OK(ResultOf(first));
    CHECK_OK(ResultOf(claim));
    CHECK(deployment.destination(0).Holds(kClaimed));
  } else {
    ranks.prefill[1].endpoint.reset();
    CHECK(CodeOf(claim) == Code::kAborted);
    CHECK(ComesToKeep(ranks.cluster[0], {}));
  }
}

void CheckRefused(const absl::Status& status, const std::string& field) {
  CHECK(status.code() == Code::kInvalidArgument);
  CHECK_THAT(std::string(status.message()), Contains(field));
}

template <typename Subject>
using Mistakes = std::vector<std::pair<std::string, std::function<void(Subject&)>>>;

TEST_CASE("A claim whose layout differs from the offer's is refused, naming the field") {
  const Mistakes<KvLayout> mistakes = {
      {"layers", [](KvLayout& layout) { layout.layers = 2; }},
      {"tensors_per_layer", [](KvLayout& layout) { layout.tensors_per_layer = 1; }},
      {"kv_heads", [](KvLayout& layout) { layout.kv_heads = 8; }},
      {"head_size", [](KvLayout& layout) { layout.head_size = 12; }},
      {"element_type", [](KvLayout& layout) { layout.element_type = "float16"; }},
      {"element_bytes", [](KvLayout& layout) { layout.element_bytes = 1; }},
      {"block_tokens", [](KvLayout& layout) { layout.block_tokens = 7; }},
      {"packing", [](KvLayout& layout) { layout.packing = "tiles"; }}};
  Pair pair(Lane::kTcp);
  const Pool source(pair.far, SmallModel());
  uint64_t cache = 0;
  for (const auto& [field, make] : mistakes) {
    CAPTURE(field);
    KvLayout layout = SmallModel();
    make(layout);
    const Pool destination(pair.near, layout, Memory::kShared, ++cache);
    const Offer offer = Unwrap(pair.far.endpoint->StartOffer(source.Offering(field)));
    CheckRefused(ResultOf(Unwrap(pair.near.endpoint->StartClaim(destination.Claiming(field)))),
                 field);
    CHECK(CodeOf(offer) == Code::kCancelled);
    CHECK(destination.IsAll(kCanary));
  }
}

TEST_CASE("A claim that would leave a gap is refused, naming the field") {
  const Mistakes<ClaimOptions> mistakes = {
      {"tp_size", [](ClaimOptions& claim) { claim.sources.pop_back(); }},
      {"tp_rank", [](ClaimOptions& claim) { std::swap(claim.sources[0], claim.sources[1]); }},
      {"blocks", [](ClaimOptions& claim) { claim.blocks.pop_back(); }},
      {"blocks", [](ClaimOptions& claim) { claim.blocks.push_back(3); }},
      {"skipped_blocks", [](ClaimOptions& claim) { claim.skipped_blocks = 1; }},
      {"caches", [](ClaimOptions& claim) { claim.caches.pop_back(); }}};
  Ranks ranks(2, 1);
  for (const auto& [field, make] : mistakes) {
    CAPTURE(field);
    const Deployment deployment(ranks, {SmallModel(), SmallModel()}, {2}, {1});
    const std::vector<Offer> offers = {deployment.StartOffer(0), deployment.StartOffer(1)};
    ClaimOptions options = deployment.Claiming(0);
    make(options);
    CheckRefused(ResultOf(Unwrap(ranks.decode[0].endpoint->StartClaim(options))), field);
    CHECK(deployment.destination(0).IsAll(kCanary));
    for (const Offer& offer : offers) CHECK(offer.Cancel().code() == Code::kCancelled);
    REQUIRE(ComesToKeep(ranks.cluster[1], {}));
  }
}

// What can be wrong with an offer and with a claim alike.
template <typename Options>
Mistakes<Options> CommonMistakes() {
  return {{"key", [](Options& bad) { bad.key.clear(); }},
          {"key", [](Options& bad) { bad.key.assign(kMaxKeyBytes + 1, 'k'); }},
          {"caches", [](Options& bad) { bad.caches.clear(); }},
          {"caches",
           [](Options& bad) { bad.caches.resize(kMaxHandOverCaches + 1, KvCache(bad.caches[0])); }},
          {"layers", [](Options& bad) { bad.caches[0].layout.layers = 0; }},
          {"kv_heads", [](Options& bad) { bad.caches[0].layout.kv_heads = 0; }},
          {"element_type", [](Options& bad) { bad.caches[0].layout.element_type.resize(33, 'e'); }},
          {"tp_size", [](Options& bad) { bad.caches[0].layout.tp_size = 0; }},
          {"tp_size", [](Options& bad) { bad.caches[0].layout.tp_size = 3; }},
          {"tp_rank", [](Options& bad) { bad.caches[0].layout.tp_rank = 1; }},
          {"tp_size",
           [](Options& bad) {
             bad.caches.push_back({2, SmallModel(2)});
           }},
          {"pp_rank", [](Options& bad) { bad.caches[0].layout.pp_rank = 1; }},
          {"first_layer", [](Options& bad) { bad.caches[0].layout.first_layer = 1; }},
          {"skipped_blocks", [](Options& bad) { bad.skipped_blocks = UINT64_MAX; }},
          // These do not fit the registered cache.
          {"layers", [](Options& bad) { bad.caches[0].layout.layers = 2; }},
          {"head_size", [](Options& bad) { bad.caches[0].layout.head_size = 3; }},
          {"kv_heads", [](Options& bad) { bad.caches[0].layout.tp_size = 2; }}};
}

TEST_CASE("Options that are wrong in themselves are refused at once, naming the field") {
  Pair pair(Lane::kShm);
  const Pool source(pair.far, SmallModel());
  const Pool destination(pair.near, SmallModel());

  Mistakes<OfferOptions> offers = CommonMistakes<OfferOptions>();
  offers.emplace_back("lease", [](OfferOptions& bad) { bad.lease = {}; });
  offers.emplace_back("payload",
                      [](OfferOptions& bad) { bad.payload.resize(kMaxPayloadBytes + 1); });
  offers.emplace_back("ready", [](OfferOptions& bad) { bad.ready_layers = 4; });
  for (const auto& [field, make] : offers) {
    CAPTURE(field);
    OfferOptions options = source.Offering("request");
    make(options);
    CheckRefused(pair.far.endpoint->StartOffer(options).status(), field);
  }

  Mistakes<ClaimOptions> claims = CommonMistakes<ClaimOptions>();
  claims.emplace_back("timeout", [](ClaimOptions& bad) { bad.timeout = {}; });
  claims.emplace_back("sources", [](ClaimOptions& bad) { bad.sources.clear(); });
  claims.emplace_back("sources", [](ClaimOptions& bad) { bad.sources = {kFar, kFar}; });
  claims.emplace_back("sources", [](ClaimOptions& bad) { bad.sources = {2, 3, 4}; });
  claims.emplace_back("stages", [](ClaimOptions& bad) { bad.source_stages = 2; });
  claims.emplace_back("blocks", [](ClaimOptions& bad) { bad.blocks = {1, 0, 1}; });
  for (const auto& [field, make] : claims) {
    CAPTURE(field);
    ClaimOptions options = destination.Claiming("request");
    make(options);
    CheckRefused(pair.near.endpoint->StartClaim(options).status(), field);
  }

  OfferOptions offer = source.Offering("request");
  offer.blocks.push_back(Pool::kBlocks);
  CHECK(pair.far.endpoint->StartOffer(offer).status().code() == Code::kOutOfRange);
  ClaimOptions claim = destination.Claiming("request");
  claim.caches[0].id = 7;
  CHECK(pair.near.endpoint->StartClaim(claim).status().code() == Code::kNotFound);
}

}  // namespace
}  // namespace npulink::test
