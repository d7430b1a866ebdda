// Pulls, pushes and copies. Unless a test adds others, caches have four tensors of 8 x 64 bytes.

#include <limits>

#include "tests/conformance/party.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

constexpr CacheIndex kRemote{kP, 1, 0};
constexpr size_t kTensorBytes = 512;

Error Invalid(const char* cause) { return {LLM_PARAM_INVALID, cause}; }

TEST_CASE("A pull moves the chosen bytes and no others") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;
  const Image source = pair.p.Read();
  Image expected = d.Read();

  CHECK(IN(d, app.dist->PullKvBlocks(kRemote, app.caches[1], {1, 2}, {5, 0})) == LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {1, 2}, {5, 0}));

  CHECK(IN(d, app.dist->PullKvCache({kP, 1, 2}, CacheWithId(1), 3, 16)) == LLM_SUCCESS);
  CHECK(d.Read() == expected.Put(source, {0, 128}, {0, 192}, 16));

  CHECK(IN(d, app.dist->PullKvCache({kP, 1, 7}, CacheWithId(1), 6)) == LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {7}, {6}));

  // A block may repeat on either side.
  CHECK(IN(d, app.dist->PullKvBlocks(kRemote, app.caches[1], {4, 4, 3}, {1, 2, 1})) == LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {4, 3}, {2, 1}));

  CHECK(IN(d, app.dist->PullKvBlocks(kRemote, app.caches[1], {6}, {7}, Layers({1, 1}, {0, 0}))) ==
        LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {6}, {7}, 2, 0, 2));

  CHECK(IN(d, app.dist->PullKvCache({kP, 1, 5}, app.caches[1], 4, -1, Layers({0, 1}, {2, 3}, 1))) ==
        LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {5}, {4}, 0, 2, 2));

  // One default range overrides the other.
  CHECK(IN(d, app.dist->PullKvBlocks(kRemote, app.caches[1], {0}, {3},
                                     Layers({1, 1}, kAllLayers))) == LLM_SUCCESS);
  CHECK(d.Read() == expected.PutBlocks(source, {0}, {3}));

  CHECK(pair.p.Read() == source);
  CHECK(pair.PPulls());
}

TEST_CASE("A push moves the chosen bytes and no others") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;
  const Image source = d.Read();
  Image expected = pair.p.Read();

  CHECK(IN(d, app.dist->PushKvBlocks(app.caches[1], kRemote, {1, 2}, {5, 0})) == LLM_SUCCESS);
  CHECK(pair.p.Read() == expected.PutBlocks(source, {1, 2}, {5, 0}));

  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], {kP, 1, 7}, 4)) == LLM_SUCCESS);
  CHECK(pair.p.Read() == expected.PutBlocks(source, {4}, {7}));

  CHECK(IN(d, app.dist->PushKvBlocks(app.caches[1], kRemote, {6}, {1},
                                     Layers({3, 3}, {1, 1}, 1))) == LLM_SUCCESS);
  CHECK(pair.p.Read() == expected.PutBlocks(source, {6}, {1}, 3, 1, 1));

  // With ranges, an id is all that the source needs.
  CHECK(IN(d, app.dist->PushKvCache(CacheWithId(1), {kP, 1, 2}, 3, -1,
                                    Layers({0, 0}, {0, 0}, 4))) == LLM_SUCCESS);
  CHECK(pair.p.Read() == expected.PutBlocks(source, {3}, {2}));

  CHECK(d.Read() == source);
}

TEST_CASE("A refused transfer moves no byte and leaves the link usable") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;
  const Image p_before = pair.p.Read();
  const Image d_before = d.Read();

  for (const bool pull : {true, false}) {
    CAPTURE(pull);
    const auto blocks = [pull](App& app, const CacheIndex& remote, const BlockList& remote_blocks,
                               const BlockList& local_blocks, const KvCacheExtParam& ext = {}) {
      return pull ? app.dist->PullKvBlocks(remote, app.caches[1], remote_blocks, local_blocks, ext)
                  : app.dist->PushKvBlocks(app.caches[1], remote, local_blocks, remote_blocks, ext);
    };
    const auto row = [pull](App& app, const CacheIndex& remote, const Cache& local,
                            uint32_t local_row = 0, int64_t size = -1) {
      return pull ? app.dist->PullKvCache(remote, local, local_row, size)
                  : app.dist->PushKvCache(local, remote, local_row, size);
    };
    constexpr int32_t kLastLayer = std::numeric_limits<int32_t>::max();

    CHECK(IN(d, blocks(app, kRemote, {}, {})) == Invalid("not empty"));
    CHECK(IN(d, blocks(app, kRemote, {1, 2}, {1})) == Invalid("equally long"));
    CHECK(IN(d, blocks(app, {kP, 1, 1}, {1}, {1})) == Invalid("batch_index is 1"));
    CHECK(IN(d, blocks(app, kRemote, {0, 1}, {0, 8})) == Invalid("block 8"));
    CHECK(IN(d, blocks(app, kRemote, {6, 7, 8}, {0, 1, 2})) == Invalid("block 8"));
    CHECK(IN(d, blocks(app, kRemote, {0, uint64_t{1} << 58}, {0, 1})) == LLM_PARAM_INVALID);

    CHECK(IN(d, row(app, kRemote, app.caches[1], 0, 0)) == Invalid("size is 0"));
    CHECK(IN(d, row(app, kRemote, app.caches[1], 0, -2)) == Invalid("size is -2"));
    CHECK(IN(d, row(app, kRemote, app.caches[1], 0, 65)) == Invalid("65"));
    CHECK(IN(d, row(app, kRemote, app.caches[1], 8)) == Invalid("block 8"));
    CHECK(IN(d, row(app, {kP, 1, 8}, app.caches[1])) == Invalid("block 8"));

    CHECK(IN(d, row(app, {7, 1, 0}, app.caches[1])) == Error{LLM_NOT_YET_LINK, "cluster 7"});
    CHECK(IN(d, row(app, {kP, 99, 0}, app.caches[1])) == Error{LLM_KV_CACHE_NOT_EXIST, "99"});
    CHECK(IN(d, row(app, kRemote, {99, {}, Int32Cache()})) ==
          Error{LLM_KV_CACHE_NOT_EXIST, "local cache 99"});
    // A missing link comes before a block that is out of range.
    CHECK(IN(d, blocks(app, {7, 1, 0}, {0}, {8})) == LLM_NOT_YET_LINK);

    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({0, 1}, {0, 0}))) == Invalid("in length"));
    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({1, 0}, {1, 0}))) == Invalid("(1, 0)"));
    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({-2, 0}, {-2, 0}))) == Invalid("(-2, 0)"));
    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({0, 0}, {0, 0}, 0))) == Invalid("is 0"));
    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({0, 0}, {0, 0}, 3))) == Invalid("divide"));
    CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({0, 2}, {0, 2}))) == Invalid("2 layers"));
    for (const int32_t layer : {2, kLastLayer}) {
      CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({0, 0}, {layer, layer}))) ==
            LLM_PARAM_INVALID);
      CHECK(IN(d, blocks(app, kRemote, {0}, {0}, Layers({layer, layer}, {0, 0}))) ==
            LLM_PARAM_INVALID);
    }
  }

  CHECK(IN(d, app.dist->PullKvCache({kD, 1, 0}, app.caches[1])) == Invalid("this cluster itself"));
  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], kRemote, 0, -1, Layers({1, 1}, kAllLayers))) ==
        Invalid("needs a destination range"));
  CHECK(IN(d, app.dist->PushKvCache(CacheWithId(1), kRemote)) == Invalid("num_tensors is 0"));
  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], kRemote, 0, 64)) == Invalid("only -1"));
  CHECK(IN(d, app.dist->PushKvCache({1, {}, {CachePlacement::kHost, 4}}, kRemote)) ==
        Invalid("kDevice"));

  CHECK(pair.p.Read() == p_before);
  CHECK(d.Read() == d_before);
  CHECK(pair.DPulls());
}

TEST_CASE("Caches with different tensor counts need layer ranges to pull") {
  const Setting setting = GENERATE(from_range(kBothTopologies));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;
  REQUIRE(IN(pair.p, app.Register(Int32Cache(6))) == LLM_SUCCESS);
  Image remote = pair.p.Read(2);
  Image local = d.Read();

  CHECK(IN(d, app.dist->PullKvCache({kP, 2, 0}, app.caches[1])) == Invalid("6 tensors"));
  CHECK(d.Read() == local);
  CHECK(IN(d, app.dist->PullKvCache({kP, 2, 0}, app.caches[1], 0, -1, Layers({1, 2}, {0, 1}))) ==
        LLM_SUCCESS);
  CHECK(d.Read() == local.PutBlocks(remote, {0}, {0}, 2, 0));

  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], {kP, 2, 3}, 5)) == LLM_SUCCESS);
  CHECK(pair.p.Read(2) == remote.PutBlocks(local, {5}, {3}));
}

TEST_CASE("Caches with different block sizes never get the wrong bytes") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  Party& d = pair.d;
  // Cache 2 has three rows of 96 bytes, and cache 3 has sixteen of 32.
  REQUIRE(IN(pair.p, app.Register(Int32Cache(4, 3, 24))) == LLM_SUCCESS);
  REQUIRE(IN(pair.p, app.Register(Int32Cache(4, 16, 8))) == LLM_SUCCESS);
  Image wide = pair.p.Read(2);
  const Image narrow = pair.p.Read(3);
  Image local = d.Read();

  // A block pull cuts the remote tensor by the local size, and refuses the short piece at its end.
  CHECK(IN(d, app.dist->PullKvBlocks({kP, 2, 0}, app.caches[1], {3}, {0})) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->PullKvBlocks({kP, 2, 0}, app.caches[1], {4}, {1})) == LLM_PARAM_INVALID);
  CHECK(d.Read() == local.PutBlocks(wide, {3}, {0}));

  // A row is found by the size of its own cache's rows.
  CHECK(IN(d, app.dist->PullKvCache({kP, 2, 2}, app.caches[1], 1)) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->PullKvCache({kP, 3, 15}, app.caches[1], 2, 32)) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->PullKvCache({kP, 3, 0}, app.caches[1], 3)) == LLM_PARAM_INVALID);
  local.Put(wide, {0, 192}, {0, 64}, 64).Put(narrow, {0, kTensorBytes - 32}, {0, 128}, 32);
  CHECK(d.Read() == local);

  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], {kP, 2, 1}, 7)) == LLM_SUCCESS);
  CHECK(IN(d, app.dist->PushKvCache(app.caches[1], {kP, 3, 1}, 7)) == LLM_PARAM_INVALID);
  CHECK(IN(d, app.dist->PushKvBlocks(app.caches[1], {kP, 2, 0}, {0}, {2})) == LLM_PARAM_INVALID);
  CHECK(IN(d, app.dist->PushKvBlocks(app.caches[1], {kP, 3, 0}, {0}, {2})) == LLM_PARAM_INVALID);
  CHECK(pair.p.Read(2) == wide.Put(local, {0, 448}, {0, 96}, 64));
  CHECK(pair.p.Read(3) == narrow);
}

TEST_CASE("Caches come and go while linked") {
  const Setting setting = GENERATE(from_range(kAllSettings));
  CAPTURE(setting);
  Pair pair(setting, Pair::kLinked);
  const auto pull = [](App& app) { return app.dist->PullKvCache({kP, 2, 4}, app.caches[1], 2); };
  REQUIRE(pair.DPulls());
  CHECK(pair.d.Run(pull) == LLM_KV_CACHE_NOT_EXIST);

  REQUIRE(IN(pair.p, app.Register()) == LLM_SUCCESS);
  const Image expected = pair.d.Read().PutBlocks(pair.p.Read(2), {4}, {2});
  CHECK(pair.d.Run(pull) == LLM_SUCCESS);
  CHECK(pair.d.Read() == expected);

  REQUIRE(IN(pair.p, app.dist->UnregisterKvCache(2)) == LLM_SUCCESS);
  CHECK(pair.d.Run(pull) == LLM_KV_CACHE_NOT_EXIST);
  CHECK(pair.DPulls());
}

TEST_CASE("Rows and blocks are copied within an instance") {
  const Memory memory = GENERATE(Memory::kAclrtMalloc, Memory::kMalloc);
  const Setting setting{Topology::kOneDaemon, memory};
  CAPTURE(setting);
  Pair pair(setting, Pair::kRegistered);
  Party& d = pair.d;
  REQUIRE(IN(d, app.Allocate({CachePlacement::kHost, 4, DT_INT32, {8, 16}})) == LLM_SUCCESS);
  REQUIRE(IN(d, app.Register(Int32Cache(2))) == LLM_SUCCESS);
  REQUIRE(IN(d, app.Register(Int32Cache(4, 16, 8))) == LLM_SUCCESS);
  Image one = d.Read(1);
  Image two = d.Read(2);
  Image narrow = d.Read(4);
  const auto rows = [](App& app, int64_t from, int64_t to, auto... rest) {
    return app.dist->CopyKvCache(CacheWithId(from), CacheWithId(to), rest...);
  };
  const auto blocks = [](App& app, int64_t from, int64_t to, const BlockList& source,
                         const std::vector<BlockList>& destinations) {
    return app.dist->CopyKvBlocks(CacheWithId(from), CacheWithId(to), source, destinations);
  };

  CHECK(IN(d, rows(app, 1, 2, 3, 5)) == LLM_SUCCESS);
  two.PutBlocks(one, {3}, {5});
  CHECK(IN(d, rows(app, 2, 1, 0, 1, 40)) == LLM_SUCCESS);
  one.Put(two, {0, 40}, {0, 104}, 24);
  CHECK(IN(d, rows(app, 1, 4, 2, 15, 8, 24)) == LLM_SUCCESS);
  narrow.Put(one, {0, 136}, {0, 488}, 24);
  CHECK(IN(d, blocks(app, 1, 2, {6, 7}, {{0, 1}, {3, 2}})) == LLM_SUCCESS);
  two.PutBlocks(one, {6, 7, 6, 7}, {0, 1, 3, 2});
  CHECK(IN(d, blocks(app, 1, 1, {0, 2}, {{4, 2}})) == LLM_SUCCESS);
  one.PutBlocks(Image(one), {0}, {4});
  CHECK(IN(d, rows(app, 1, 1, 6, 6)) == LLM_SUCCESS);

  CHECK(IN(d, rows(app, 1, 99)) == LLM_KV_CACHE_NOT_EXIST);
  CHECK(IN(d, rows(app, 1, 3)) == Invalid("4 and 2 tensors"));
  CHECK(IN(d, rows(app, 1, 2, 0, 8)) == Invalid("block 8"));
  CHECK(IN(d, rows(app, 1, 2, 0, 0, 64)) == Invalid("offset 64"));
  CHECK(IN(d, rows(app, 1, 2, 0, 0, 1, 64)) == Invalid("size 64"));
  CHECK(IN(d, rows(app, 1, 4)) == Invalid("rows of 32 bytes"));
  CHECK(IN(d, blocks(app, 1, 4, {0}, {{0}})) == Invalid("64 and 32 bytes"));
  CHECK(IN(d, blocks(app, 1, 2, {0}, {})) == Invalid("no destination"));
  CHECK(IN(d, blocks(app, 1, 2, {0}, {{1}, {2, 3}})) == Invalid("equally long"));
  CHECK(IN(d, blocks(app, 1, 2, {0}, {{1}, {8}})) == Invalid("block 8"));
  CHECK(IN(d, blocks(app, 1, 1, {0, 1}, {{1, 2}})) == Invalid("block 1 is both"));

  // Cache 5 is the memory of cache 1, with its tensors in another order.
  REQUIRE(d.Run([](App& app) {
    const std::vector<uint64_t>& tensors = app.caches[1].tensor_addrs;
    int64_t id = 0;
    return app.dist->RegisterKvCache(Int32Cache(), {tensors.rbegin(), tensors.rend()}, {}, id);
  }) == LLM_SUCCESS);
  CHECK(IN(d, rows(app, 1, 5)) == Invalid("overlap"));

  CHECK(d.Read(1) == one);
  CHECK(d.Read(2) == two);
  CHECK(d.Read(4) == narrow);
}

}  // namespace
}  // namespace npulink::test
