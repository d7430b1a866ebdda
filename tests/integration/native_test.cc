// The native API with healthy daemons.

#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <optional>

#include "proto/base/status_macros.h"
#include "tests/integration/native_pair.h"

namespace npulink::test {
namespace {

using Catch::Contains;

// Disjoint pieces of `total` bytes in all, in any order, within twice as many bytes of the buffer.
// Some are adjacent, so that they are merged.
std::vector<Range> RandomPieces(const Buffer& buffer, uint64_t total, std::mt19937_64& random) {
  const uint64_t longest = uint64_t{16} << (4 * (random() % 5));
  std::vector<Range> pieces;
  for (uint64_t at = 0; total > 0;) {
    const uint64_t length = std::min(total, 1 + random() % longest);
    if (random() % 2 == 0) at += random() % length;
    pieces.push_back(buffer.At(at, length));
    at += length;
    total -= length;
  }
  if (random() % 4 != 0) std::shuffle(pieces.begin(), pieces.end(), random);
  return pieces;
}

// What the buffer is to hold after a transfer into it.
std::vector<uint8_t> Expected(const std::vector<Range>& from, const std::vector<Range>& to,
                              const Buffer& destination) {
  std::vector<uint8_t> stream;
  for (const Range piece : from) {
    const auto* first = reinterpret_cast<const uint8_t*>(piece.address);
    stream.insert(stream.end(), first, first + piece.length);
  }
  std::vector<uint8_t> expected = destination.Contents();
  const uint8_t* next = stream.data();
  for (const Range piece : to) {
    std::memcpy(&expected[piece.address - destination.All().address], next, piece.length);
    next += piece.length;
  }
  return expected;
}

std::string Refusal(const absl::Status& status, absl::StatusCode code) {
  CHECK(status.code() == code);
  return std::string(status.message());
}

TEST_CASE("Random ranges arrive whole and touch nothing else, between all kinds of memory") {
  constexpr size_t kBytes = 3 << 20;
  const Lane lane = GENERATE(from_range(kLanes));
  Pair pair(lane);
  std::mt19937_64 random(11);
  for (const Memory from : {Memory::kShared, Memory::kPrivate}) {
    for (const Memory to : {Memory::kShared, Memory::kPrivate}) {
      for (const std::string operation : {"pull", "push", "copy"}) {
        const Buffer source(operation == "pull" ? pair.far : pair.near, from, kBytes);
        const Buffer destination(operation == "push" ? pair.far : pair.near, to, kBytes);
        source.Scramble(random());
        const std::vector<uint8_t> original = source.Contents();
        for (int round = 0; round < (OverRoce() ? 2 : 6); ++round) {
          CAPTURE(lane, from, to, operation, round);
          const uint64_t total = 1 + random() % (round % 2 == 0 ? kBytes / 2 : 5000);
          const std::vector<Range> read = RandomPieces(source, total, random);
          const std::vector<Range> written = RandomPieces(destination, total, random);
          const std::vector<uint8_t> expected = Expected(read, written, destination);
          Endpoint& endpoint = *pair.near.endpoint;
          REQUIRE_OK(operation == "pull"   ? endpoint.Pull(kFar, read, written, kPatience)
                     : operation == "push" ? endpoint.Push(kFar, read, written, kPatience)
                                           : endpoint.Copy(read, written, kPatience));
          REQUIRE(destination.Holds(expected));
        }
        REQUIRE(source.Holds(original));
      }
    }
  }
}

TEST_CASE("Many threads transfer, allocate and register on one session at once") {
  constexpr int kThreads = 16;
  constexpr size_t kBytes = 300'000;
  Pair pair(GENERATE(Lane::kShm, Lane::kTcp));
  std::vector<std::pair<Buffer, Buffer>> buffers;
  buffers.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    buffers.emplace_back(Buffer(pair.far, static_cast<Memory>(i % 2), kBytes),
                         Buffer(pair.near, static_cast<Memory>(i / 2 % 2), kBytes));
  }
  const auto work = [&](size_t thread) -> absl::Status {
    const auto& [source, destination] = buffers[thread];
    Endpoint& endpoint = *pair.near.endpoint;
    for (uint64_t round = 0; round < 25; ++round) {
      source.Scramble(thread * 100 + round);
      RETURN_IF_ERROR(pair.Pull(source, destination));
      if (!destination.Holds(source.Contents())) return absl::InternalError("wrong bytes pulled");

      const size_t size = 1 + round * 9000;
      ASSIGN_OR_RETURN(void* const scratch, pair.near.session.Allocate(0, size));
      RETURN_IF_ERROR(endpoint.RegisterRegion(scratch, size).status());
      RETURN_IF_ERROR(endpoint.Copy(Only(destination.At(0, size)),
                                    Only({reinterpret_cast<uintptr_t>(scratch), size}), kPatience));
      if (std::memcmp(scratch, source.data(), size) != 0) return absl::InternalError("wrong copy");
      RETURN_IF_ERROR(pair.near.session.Free(scratch));
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> threads(buffers.size());
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) CHECK_OK(thread.get());
}

TEST_CASE("Tickets are used again once the ring has wrapped around") {
  Pair pair(Lane::kShm);
  const Buffer source(pair.far, Memory::kShared, 4);
  const Buffer destination(pair.near, Memory::kShared, 4);
  for (uint32_t round = 0; round < 35'000; ++round) {
    std::memcpy(source.data(), &round, sizeof(round));
    if (!pair.Pull(source, destination).ok() || !destination.Holds(source.Contents())) FAIL(round);
  }
  CHECK(destination.Holds(source.Contents()));
}

TEST_CASE("The longest lists take turns in the ring, and a longer one is refused") {
  constexpr size_t kRanges = 1 << 20;
  Pair pair(Lane::kShm);
  const Buffer source(pair.far, Memory::kShared, kRanges);
  source.Scramble(1);
  std::vector<Range> backwards(kRanges);
  for (size_t i = 0; i < kRanges; ++i) backwards[i] = source.At(kRanges - 1 - i, 1);
  std::vector<uint8_t> expected = source.Contents();
  std::reverse(expected.begin(), expected.end());

  // The ring has room for three of them.
  std::vector<std::pair<Buffer, std::future<absl::Status>>> pulls;
  for (int i = 0; i < 5; ++i) {
    const Buffer destination(pair.near, Memory::kShared, kRanges);
    pulls.emplace_back(destination, std::async(std::launch::async, [&, destination] {
                         return pair.near.endpoint->Pull(kFar, backwards, Only(destination.All()),
                                                         kPatience);
                       }));
  }
  for (auto& [destination, pull] : pulls) {
    CHECK_OK(pull.get());
    CHECK(destination.Holds(expected));
  }

  backwards.resize(kRanges + 2000, source.At(0, 1));
  const Buffer destination(pair.near, Memory::kShared, backwards.size());
  CHECK_THAT(Refusal(pair.near.endpoint->Pull(kFar, backwards, Only(destination.All()), kPatience),
                     absl::StatusCode::kInvalidArgument),
             Contains("split it"));
}

TEST_CASE("A wrong range moves no byte, and the link stays usable") {
  Pair pair(GENERATE(Lane::kShm, Lane::kTcp));
  const Buffer source(pair.far, Memory::kPrivate, 1000);
  const Buffer destination(pair.near, Memory::kShared, 1000);
  source.Scramble(1);
  const auto pull = [&](const std::vector<Range>& from, const std::vector<Range>& to) {
    return pair.near.endpoint->Pull(kFar, from, to, kPatience).code();
  };
  CHECK(pull({source.At(0, 10), source.At(991, 10)}, {destination.At(0, 20)}) ==
        absl::StatusCode::kOutOfRange);
  CHECK(pull({source.At(0, 20)}, {destination.At(0, 10), destination.At(991, 10)}) ==
        absl::StatusCode::kOutOfRange);
  CHECK(pull({source.At(1, UINT64_MAX)}, {destination.At(1, UINT64_MAX)}) ==
        absl::StatusCode::kOutOfRange);
  CHECK(pull({source.At(0, 20)}, {destination.At(0, 21)}) == absl::StatusCode::kInvalidArgument);
  CHECK(absl::IsInvalidArgument(pair.Pull(source, destination, std::chrono::milliseconds(-1))));
  CHECK(destination.IsAll(kCanary));

  REQUIRE_OK(pair.Pull(source, destination, std::chrono::milliseconds::max()));
  CHECK(destination.Holds(source.Contents()));
}

TEST_CASE("Memory that a transfer could not use is refused when it is registered") {
  const Daemon daemon;
  const Party party(daemon, {});
  const auto refusal = [&](void* address, size_t bytes) {
    return Refusal(party.endpoint->RegisterRegion(address, bytes).status(),
                   absl::StatusCode::kInvalidArgument);
  };
  auto* const kept = static_cast<char*>(Unwrap(party.session.Allocate(0, 1000)));
  void* const freed = Unwrap(party.session.Allocate(0, 1000));
  REQUIRE_OK(party.session.Free(freed));
  CHECK_THAT(refusal(nullptr, 1), Contains("null"));
  CHECK_THAT(refusal(kept, 0), Contains("0 bytes"));
  CHECK_THAT(refusal(kept, SIZE_MAX), Contains("check the size"));
  CHECK_THAT(refusal(kept + 1, 1000), Contains("past the end"));
  CHECK_THAT(refusal(freed, 1), Contains("freed"));
  CHECK(absl::IsInvalidArgument(party.session.Free(freed)));
  CHECK(absl::IsInvalidArgument(party.session.Free(kept + 64)));

  const size_t page = getpagesize();
  void* const read_only = mmap(nullptr, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK_THAT(refusal(read_only, page), Contains("writable"));
  munmap(read_only, page);
  CHECK_THAT(refusal(read_only, page), Contains("mapped"));

  REQUIRE_OK(party.endpoint->RegisterCache(1, {{kept}, 10, 100}));
  CHECK(absl::IsAlreadyExists(party.endpoint->RegisterCache(1, {{kept}, 10, 100})));
  CHECK(absl::IsInvalidArgument(party.endpoint->RegisterCache(2, {{kept}, 1ULL << 63, 2})));
  CHECK(absl::IsInvalidArgument(party.endpoint->Rename("\xff:1")));
}

TEST_CASE("Small allocations share a segment, and all goes back when it is freed") {
  const Daemon daemon;
  std::optional<Session> session = Unwrap(Session::Attach(daemon.socket()));
  const int attached = daemon.resources().memfd_mappings;
  const Resources own = ResourcesOf(getpid());

  std::vector<void*> allocations;
  for (size_t size = 1; size <= 200; ++size) {
    allocations.push_back(Unwrap(session->Allocate(0, size)));
    CHECK(reinterpret_cast<uintptr_t>(allocations.back()) % 64 == 0);
  }
  CHECK(daemon.resources().memfd_mappings == attached + 1);
  CHECK(absl::IsResourceExhausted(
      session->Allocate(0, session->devices().at(0).total_bytes + 1).status()));
  CHECK(absl::IsResourceExhausted(session->Allocate(0, SIZE_MAX).status()));
  for (void* allocation : allocations) REQUIRE_OK(session->Free(allocation));
  CHECK(ResourcesOf(getpid()) == own);
  CHECK(Eventually([&] { return daemon.resources().memfd_mappings == attached; }));

  Unwrap(session->Allocate(kHostMemory, 5 << 20));
  session.reset();
  CHECK(ResourcesOf(getpid()).memfd_mappings == 0);
  CHECK(Eventually([&] { return daemon.resources().memfd_mappings == 0; }));
}

}  // namespace
}  // namespace npulink::test
