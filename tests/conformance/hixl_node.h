// Two HIXL engines, A and B, each in a Party of its own. In a step, Here() is that party's.
//
//   CHECK(IN(nodes.a, Here().Move(hixl::READ, {{0, 64, 64}})) == hixl::SUCCESS);

#ifndef NPULINK_TESTS_CONFORMANCE_HIXL_NODE_H_
#define NPULINK_TESTS_CONFORMANCE_HIXL_NODE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "hixl/hixl.h"
#include "tests/conformance/party.h"

namespace npulink::test {

inline constexpr size_t kHixlBytes = 4096;
// For calls that should not time out.
inline constexpr int32_t kAmpleMs = 10'000;

// Offsets into this party's buffer and into its peer's.
struct Piece {
  size_t local = 0;
  size_t remote = 0;
  size_t length = 0;
};
using Pieces = std::vector<Piece>;
inline const Pieces kWholeBuffer = {{0, 0, kHixlBytes}};

struct HixlNode {
  // Initializes, and registers a new buffer.
  Status Start(Memory memory, const Options& options);
  // Gives the buffer bytes that no buffer has held before.
  Status Scramble(uint32_t seed) const;

  Status Connect(int32_t timeout_ms = kAmpleMs) { return engine.Connect(peer, timeout_ms); }
  Status Disconnect(int32_t timeout_ms = kAmpleMs) { return engine.Disconnect(peer, timeout_ms); }

  std::vector<hixl::TransferOpDesc> Describe(const Pieces& pieces) const;
  Status Move(hixl::TransferOp operation, const Pieces& pieces = kWholeBuffer,
              int32_t timeout_ms = kAmpleMs);
  // Sets `request`.
  Status StartMove(hixl::TransferOp operation, const Pieces& pieces = kWholeBuffer,
                   uintptr_t user_data = 0);
  // Polls `request` once, or until it has ended, and puts its TransferStatus in the app's `rets`.
  Status Poll(App& app);
  Status Finish(App& app);

  hixl::Hixl engine;
  AscendString name;
  AscendString peer;
  // On the peer's node, where nobody listens.
  AscendString closed;
  uintptr_t buffer = 0;
  uintptr_t peer_buffer = 0;
  hixl::MemHandle handle = nullptr;
  hixl::TransferReq request = nullptr;
  std::vector<char> malloced;
};
HixlNode& Here();

template <typename... Enum>
Rets RetsOf(Enum... values) {
  return {static_cast<Status>(values)...};
}

class HixlNodes {
 public:
  enum Stage {
    kNamed,
    // Both listen, and have a registered buffer.
    kStarted,
    // A has also connected to B.
    kConnected,
  };

  HixlNodes(Setting setting, Stage stage);

  Daemon& a_daemon() { return pair_.d_daemon(); }
  Daemon& b_daemon() { return pair_.p_daemon(); }

  // Starts the party's engine, and tells the other where its buffer is.
  void Start(Party& party, const std::string& option = "", const std::string& value = "");
  // The same in a new process.
  void Restart(Party& party, const std::string& option = "", const std::string& value = "");

  static std::string BytesOf(Party& party);
  // Whether a READ of the whole buffer, with fresh contents, brings the right bytes. The test ends
  // if the transfer fails.
  bool Reads(Party& reader);

 private:
  Party& Other(const Party& party) { return &party == &a ? b : a; }
  void Name(Party& party);

  Setting setting_;
  Pair pair_;
  uint32_t seed_ = 0;

 public:
  Party& a;
  Party& b;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_CONFORMANCE_HIXL_NODE_H_
