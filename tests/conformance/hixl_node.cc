#include "tests/conformance/hixl_node.h"

#include <algorithm>
#include <array>
#include <random>

#include "tests/support/testing.h"

namespace npulink::test {
namespace {

// Text that a step can capture.
using StepText = std::array<char, 100>;

StepText ForStep(const std::string& text) {
  StepText copy{};
  REQUIRE(text.size() < copy.size());
  text.copy(copy.data(), text.size());
  return copy;
}

}  // namespace

HixlNode& Here() {
  static HixlNode node;
  return node;
}

Status HixlNode::Start(Memory memory, const Options& options) {
  if (const aclError error = aclrtSetDevice(1)) return error;
  if (const Status status = engine.Initialize(name, options)) return status;
  // With room after it, for ranges that pass its end.
  void* start = nullptr;
  if (memory == Memory::kMalloc) {
    malloced.resize(2 * kHixlBytes);
    start = malloced.data();
  } else if (const aclError error = aclrtMalloc(&start, 2 * kHixlBytes, ACL_MEM_MALLOC_HUGE_ONLY)) {
    return error;
  }
  buffer = reinterpret_cast<uintptr_t>(start);
  return engine.RegisterMem({buffer, kHixlBytes},
                            memory == Memory::kMalloc ? hixl::MEM_HOST : hixl::MEM_DEVICE, handle);
}

Status HixlNode::Scramble(uint32_t seed) const {
  std::mt19937 random(seed);
  std::generate_n(reinterpret_cast<char*>(buffer), kHixlBytes, [&] { return random(); });
  return hixl::SUCCESS;
}

std::vector<hixl::TransferOpDesc> HixlNode::Describe(const Pieces& pieces) const {
  std::vector<hixl::TransferOpDesc> descriptors;
  for (const Piece& piece : pieces) {
    descriptors.push_back({buffer + piece.local, peer_buffer + piece.remote, piece.length});
  }
  return descriptors;
}

Status HixlNode::Move(hixl::TransferOp operation, const Pieces& pieces, int32_t timeout_ms) {
  return engine.TransferSync(peer, operation, Describe(pieces), timeout_ms);
}

Status HixlNode::StartMove(hixl::TransferOp operation, const Pieces& pieces, uintptr_t user_data) {
  return engine.TransferAsync(peer, operation, Describe(pieces),
                              {reinterpret_cast<const void*>(user_data)}, request);
}

Status HixlNode::Poll(App& app) {
  hixl::TransferStatus progress = hixl::TransferStatus::TIMEOUT;
  const Status status = engine.GetTransferStatus(request, progress);
  app.rets = RetsOf(progress);
  return status;
}

Status HixlNode::Finish(App& app) {
  Status status = hixl::FAILED;
  const bool ended = Eventually([&] {
    status = Poll(app);
    return app.rets != RetsOf(hixl::TransferStatus::WAITING);
  });
  return ended ? status : hixl::TIMEOUT;
}

HixlNodes::HixlNodes(Setting setting, Stage stage)
    : setting_(setting), pair_(setting, Pair::kFresh), a(pair_.d), b(pair_.p) {
  Name(a);
  Name(b);
  if (stage == kNamed) return;
  Start(a);
  Start(b);
  if (stage == kConnected) REQUIRE(IN(a, Here().Connect()) == hixl::SUCCESS);
}

void HixlNodes::Name(Party& party) {
  const std::string a_ip = Cluster::Ip(setting_.topology == Topology::kOneDaemon ? 0 : 1);
  std::array names = {a_ip + ":16000", Cluster::Ip(0) + ":16001"};
  if (&party == &b) std::swap(names[0], names[1]);
  party.Run([own = ForStep(names[0]), other = ForStep(names[1])](App&) {
    Here().name = own.data();
    Here().peer = other.data();
    const std::string peer = other.data();
    Here().closed = (peer.substr(0, peer.find(':')) + ":16999").c_str();
    return hixl::SUCCESS;
  });
}

void HixlNodes::Start(Party& party, const std::string& option, const std::string& value) {
  REQUIRE(party.Run([memory = setting_.memory, key = ForStep(option), text = ForStep(value)](App&) {
    Options options;
    if (key[0] != '\0') options[key.data()] = text.data();
    return Here().Start(memory, options);
  }) == hixl::SUCCESS);
  const uint32_t seed = ++seed_;
  IN(party, Here().Scramble(seed));
  for (Party* owner : {&a, &b}) {
    const uintptr_t address =
        std::stoull(IN(*owner, app.output = std::to_string(Here().buffer), 0).output);
    IN(Other(*owner), Here().peer_buffer = address, 0);
  }
}

void HixlNodes::Restart(Party& party, const std::string& option, const std::string& value) {
  party.Restart();
  Name(party);
  Start(party, option, value);
}

std::string HixlNodes::BytesOf(Party& party) {
  return IN(party, app.output.assign(reinterpret_cast<char*>(Here().buffer), kHixlBytes), 0).output;
}

bool HixlNodes::Reads(Party& reader) {
  const uint32_t seed = ++seed_;
  IN(Other(reader), Here().Scramble(seed));
  const std::string expected = BytesOf(Other(reader));
  REQUIRE(IN(reader, Here().Move(hixl::READ)) == hixl::SUCCESS);
  return BytesOf(reader) == expected;
}

}  // namespace npulink::test
