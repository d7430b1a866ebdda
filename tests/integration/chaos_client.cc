#include "tests/integration/chaos_client.h"

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <random>
#include <thread>

#include "npulink/endpoint.h"
#include "tests/support/eventually.h"

namespace npulink::test {
namespace {

using std::chrono::milliseconds;
using WordSpan = absl::Span<uint64_t>;

constexpr uint64_t kBlockWords = 8 << 10;
constexpr uint64_t kBlockBytes = kBlockWords * sizeof(uint64_t);
// Of each transfer. Enough for tcp to lend its pages.
constexpr uint64_t kMostBlocks = 8;
constexpr uint64_t kUntouched = 0xc5c5c5c5c5c5c5c5;
// The last two clients have the ids of the first two.
uint64_t IdOf(int client) { return client % (kChaosClients - 2); }
// What a client's second and third endpoints add to its id.
constexpr uint64_t kDialler = 100;
constexpr uint64_t kReceiver = 200;
enum CacheId : uint8_t { kSource = 1, kInbox, kOfferedCache, kLanding };
const KvLayout kLayout{1, 1, 1, kBlockBytes, "int8", 1, 1};

[[noreturn]] void Violation(const std::string& what) {
  std::cerr << "VIOLATION: " << what << std::endl;
  std::_Exit(1);
}

// The first word of a block is its tag, and the others follow from that and the block's number.
uint64_t WordOf(uint64_t tag, uint64_t block, uint64_t index) {
  return tag + index * (0x9e3779b97f4a7c15 + 2 * block);
}

void Stamp(WordSpan blocks, uint64_t tag) {
  for (uint64_t at = 0; at < blocks.size(); ++at) {
    blocks[at] = WordOf(tag, at / kBlockWords, at % kBlockWords);
  }
}

bool IsUntouched(WordSpan words) {
  return std::ranges::all_of(words, [](uint64_t word) { return word == kUntouched; });
}

class ChaosClient {
 public:
  ChaosClient(int number, uint64_t life, const std::string& next_socket)
      : number_(number), tag_(life << 8 | number), random_(tag_) {
    // It may have been started while its daemon was away.
    Insist([&] { return session_ = Session::Attach(); });
    server_ = Insist([&] { return Endpoint::Open(*session_, {.cluster_id = IdOf(number)}); });
    dialler_ =
        Insist([&] { return Endpoint::Open(*session_, {.cluster_id = kDialler + IdOf(number)}); });
    Stamp(Register(*server_, kSource, kMostBlocks), tag_);
    Register(*server_, kInbox, kChaosClients * kMostBlocks);
    offered_ = Register(*server_, kOfferedCache, kMostBlocks);
    landing_ = Register(*dialler_, kLanding, kMostBlocks);
    outgoing_ = Register(*dialler_, kSource, kMostBlocks);
    Insist([&] { return AsResult(server_->Rename(NameOf(number))); });

    Insist([&] { return next_session_ = Session::Attach(next_socket); });
    receiver_ = Insist([&] {
      return Endpoint::Open(*next_session_, {.cluster_id = kReceiver, .name = ReceiverName()});
    });
    received_ = Register(*receiver_, kInbox, kMostBlocks);
  }

  // One offer after the other, each with new contents, and with its blocks spoilt once it has
  // ended.
  void KeepOffering() {
    for (uint64_t round = 1;; ++round) {
      if (fenced_offer_) Stamp(offered_, round << 40 | tag_);
      const auto offer = server_->StartOffer(
          {"kv", {{kOfferedCache, kLayout}}, Blocks(kMostBlocks), milliseconds(700)});
      const absl::Status outcome = offer.ok() ? offer->Wait() : offer.status();
      fenced_offer_ = outcome.ok() || (fenced_offer_ && !absl::IsDataLoss(outcome));
      if (fenced_offer_) std::ranges::fill(offered_, kUntouched);
      std::this_thread::sleep_for(milliseconds(10));
    }
  }

  // Pushes to an endpoint of this process on the next node, so as to see the blocks without a
  // daemon's help. Many pushes get too little time, and each result frees the blocks for reuse.
  void KeepPushing() {
    std::mt19937_64 random(tag_);
    const std::vector<uint64_t> blocks = Blocks(kMostBlocks);
    const npulink::Blocks from{kSource, 0, 1, blocks, 0, kBlockBytes};
    const npulink::Blocks to{kInbox, 0, 1, blocks, 0, kBlockBytes};
    while (true) {
      std::this_thread::sleep_for(milliseconds(20 + random() % 100));
      if (!IsUntouched(received_)) Violation("a push has written after its result");
      const absl::Status result =
          server_->Push(kReceiver, absl::MakeConstSpan(&from, 1), absl::MakeConstSpan(&to, 1),
                        milliseconds(random() % 2 == 0 ? 1 : 1000));
      if (absl::IsDataLoss(result)) {
        Insist([&] { return AsResult(receiver_->UnregisterCache(kInbox)); });
        Insist([&] { return RegisterAt(*receiver_, kInbox, received_); });
      }
      std::ranges::fill(received_, kUntouched);
      if (LeadsNowhere(result)) server_->LinkTo(ReceiverName(), milliseconds(1000)).IgnoreError();
    }
  }

  void Step() {
    std::this_thread::sleep_for(milliseconds(random_() % 60));
    const int other = static_cast<int>(random_() % kChaosClients);
    const milliseconds timeout(random_() % 8 == 0 ? 1 : 1000);
    const uint64_t choice = random_() % 16;
    if (!linked_to_[other]) return Link(other);
    if (choice == 0) {
      return Unlink(other, random_() % 2 == 0 ? UnlinkMode::kForce : UnlinkMode::kBothEnds,
                    timeout);
    }
    // The next layer of a transfer that began before the other was last linked.
    if (choice == 1 && earlier_[other]) return Pull(*earlier_[other], timeout).IgnoreError();
    Peer& peer = *linked_to_[other];
    const absl::Status result = choice < 5   ? Claim(peer, timeout)
                                : choice < 9 ? PushAndPullBack(peer, timeout)
                                             : Pull(peer, timeout);
    // A suspended link is to come back by itself.
    if (LeadsNowhere(result)) Forget(other);
  }

  // Clients that share an id take turns.
  void Settle() {
    for (int other = 0; other < kChaosClients; ++other)
      Unlink(other, UnlinkMode::kBothEnds, kPatience);
    for (int other = 0; other < kChaosClients; ++other) {
      absl::Status last;
      const auto works = [&] {
        Link(other);
        last =
            linked_to_[other] ? Pull(*linked_to_[other], kPatience) : absl::UnknownError("no link");
        Unlink(other, UnlinkMode::kBothEnds, kPatience);
        return last.ok();
      };
      if (!Eventually(works, 4 * kPatience)) Violation(NameOf(other) + ": " + last.ToString());
    }
  }

  uint64_t checked_bytes() const { return checked_bytes_; }

 private:
  struct Peer {
    int client = 0;
    ChannelId link{};
    // The tag that the link has shown, or 0.
    uint64_t origin = 0;
  };

  static bool LeadsNowhere(const absl::Status& result) {
    return absl::IsAborted(result) || absl::IsFailedPrecondition(result);
  }

  std::string ReceiverName() const {
    return absl::StrCat(ChaosIp((number_ + 1) % kChaosNodes), ":", 27000 + number_);
  }

  static std::string NameOf(int client) {
    return absl::StrCat(ChaosIp(client % kChaosNodes), ":", 26000 + client);
  }

  static absl::StatusOr<bool> AsResult(const absl::Status& status) {
    return status.ok() ? absl::StatusOr<bool>(true) : status;
  }

  template <typename Call>
  static typename std::invoke_result_t<Call>::value_type Insist(Call call) {
    std::invoke_result_t<Call> result;
    if (!Eventually([&] { return (result = call()).ok(); }, 8 * kPatience)) {
      Violation(result.status().ToString());
    }
    return *std::move(result);
  }

  static std::vector<uint64_t> Blocks(uint64_t count, uint64_t first = 0) {
    std::vector<uint64_t> list(count);
    std::iota(list.begin(), list.end(), first);
    return list;
  }

  // Half of the clients have private memory.
  WordSpan Register(Endpoint& endpoint, CacheId id, uint64_t blocks) {
    const size_t bytes = blocks * kBlockBytes;
    Session& session = &endpoint == receiver_.get() ? *next_session_ : *session_;
    void* const memory = number_ / kChaosNodes % 2 == 0
                             ? Insist([&] { return session.Allocate(0, bytes); })
                             : private_memory_.emplace_back(blocks * kBlockWords).data();
    const WordSpan words(static_cast<uint64_t*>(memory), blocks * kBlockWords);
    std::ranges::fill(words, kUntouched);
    Insist([&] { return RegisterAt(endpoint, id, words); });
    return words;
  }

  static absl::StatusOr<bool> RegisterAt(Endpoint& endpoint, CacheId id, WordSpan words) {
    return AsResult(
        endpoint.RegisterCache(id, {{words.data()}, words.size() / kBlockWords, kBlockBytes}));
  }

  void Link(int other) {
    const LinkResult result = dialler_->LinkAll({{0, NameOf(other)}}, milliseconds(1000)).at(0);
    if (result.link != ChannelId{}) linked_to_[other] = {other, result.link};
  }

  void Unlink(int other, UnlinkMode mode, milliseconds timeout) {
    dialler_->Unlink({{IdOf(other), NameOf(other)}}, mode, timeout);
    Forget(other);
  }

  void Forget(int other) {
    if (linked_to_[other]) earlier_[other] = std::exchange(linked_to_[other], std::nullopt);
  }

  // Runs a transfer of `blocks` into the landing, and checks it. Gives the tag that they have.
  template <typename Transfer>
  absl::StatusOr<uint64_t> Land(const std::vector<uint64_t>& blocks, Transfer transfer) {
    if (fenced_ && !IsUntouched(landing_)) Violation("memory was written after its fence");
    const absl::Status result = transfer();
    const uint64_t tag = landing_[0];
    if (result.ok()) {
      for (uint64_t at = 0; at < blocks.size() * kBlockWords; ++at) {
        if (landing_[at] != WordOf(tag, blocks[at / kBlockWords] % kMostBlocks, at % kBlockWords)) {
          Violation(absl::StrCat("word ", at, " is wrong"));
        }
      }
      checked_bytes_ += blocks.size() * kBlockBytes;
    }
    if (fenced_ && !absl::IsDataLoss(result) &&
        !IsUntouched(landing_.subspan(blocks.size() * kBlockWords))) {
      Violation("memory beside a transfer was written");
    }
    fenced_ = result.ok() || (fenced_ && !absl::IsDataLoss(result));
    if (fenced_) std::ranges::fill(landing_, kUntouched);
    if (!result.ok()) return result;
    return tag;
  }

  absl::StatusOr<uint64_t> PullBlocks(const Peer& peer, CacheId cache,
                                      const std::vector<uint64_t>& blocks, milliseconds timeout) {
    const std::vector<uint64_t> places = Blocks(blocks.size());
    const npulink::Blocks from{cache, 0, 1, blocks, 0, kBlockBytes};
    const npulink::Blocks to{kLanding, 0, 1, places, 0, kBlockBytes};
    return Land(blocks, [&] {
      return dialler_->Pull(peer.link, absl::MakeConstSpan(&from, 1), absl::MakeConstSpan(&to, 1),
                            timeout);
    });
  }

  static absl::Status CheckOrigin(Peer& peer, const absl::StatusOr<uint64_t>& tag) {
    if (!tag.ok()) return tag.status();
    const uint64_t origin = *tag % (uint64_t{1} << 40);
    const uint64_t before = std::exchange(peer.origin, origin);
    if (origin % 256 != static_cast<uint64_t>(peer.client))
      Violation("the bytes are another client's");
    if (before != 0 && before != origin) Violation("an old link has reached a new process");
    return absl::OkStatus();
  }

  absl::Status Pull(Peer& peer, milliseconds timeout) {
    std::vector<uint64_t> blocks(1 + random_() % kMostBlocks);
    for (uint64_t& block : blocks) block = random_() % kMostBlocks;
    return CheckOrigin(peer, PullBlocks(peer, kSource, blocks, timeout));
  }

  absl::Status Claim(Peer& peer, milliseconds timeout) {
    const ClaimOptions options{.key = "kv",
                               .sources = {IdOf(peer.client)},
                               .caches = {{kLanding, kLayout}},
                               .blocks = Blocks(kMostBlocks),
                               .timeout = timeout,
                               .links = {peer.link}};
    return CheckOrigin(peer, Land(options.blocks, [&] {
                         const absl::StatusOr<Operation> claim = dialler_->StartClaim(options);
                         return claim.ok() ? claim->Wait() : claim.status();
                       }));
  }

  absl::Status PushAndPullBack(const Peer& peer, milliseconds timeout) {
    const uint64_t tag = fenced_push_ ? random_() : outgoing_[0];
    if (fenced_push_) Stamp(outgoing_, tag);
    const std::vector<uint64_t> own = Blocks(1 + random_() % kMostBlocks);
    const std::vector<uint64_t> inbox = Blocks(own.size(), number_ * kMostBlocks);
    const npulink::Blocks from{kSource, 0, 1, own, 0, kBlockBytes};
    const npulink::Blocks to{kInbox, 0, 1, inbox, 0, kBlockBytes};
    absl::Status pushed = dialler_->Push(peer.link, absl::MakeConstSpan(&from, 1),
                                         absl::MakeConstSpan(&to, 1), timeout);
    fenced_push_ = pushed.ok() || (fenced_push_ && !absl::IsDataLoss(pushed));
    if (!pushed.ok()) return pushed;
    const absl::StatusOr<uint64_t> back = PullBlocks(peer, kInbox, inbox, timeout);
    if (back.ok() && *back != tag) Violation("a push that succeeded has not landed");
    return back.status();
  }

  const int number_;
  const uint64_t tag_;
  std::mt19937_64 random_;
  absl::StatusOr<Session> session_;
  absl::StatusOr<Session> next_session_;
  std::vector<std::vector<uint64_t>> private_memory_;
  std::unique_ptr<Endpoint> server_;
  std::unique_ptr<Endpoint> dialler_;
  std::unique_ptr<Endpoint> receiver_;
  WordSpan received_;
  WordSpan offered_;
  WordSpan landing_;
  WordSpan outgoing_;
  // False from an unfenced result until the next success.
  bool fenced_ = true;
  bool fenced_offer_ = true;
  bool fenced_push_ = true;
  std::array<std::optional<Peer>, kChaosClients> linked_to_;
  std::array<std::optional<Peer>, kChaosClients> earlier_;
  uint64_t checked_bytes_ = 0;
};

int RunChaosClient(const std::vector<std::string>& arguments) {
  ChaosClient client(std::stoi(arguments.at(0)), std::stoul(arguments.at(1)), arguments.at(2));
  std::thread([&client] { client.KeepPushing(); }).detach();
  std::thread([&client] { client.KeepOffering(); }).detach();
  static std::atomic<bool> settle = false;
  std::thread([] { settle = std::cin.get() != 0; }).detach();
  while (!settle) {
    for (int step = 0; step < 4; ++step) client.Step();
    std::cout << client.checked_bytes() << '\n';
  }
  client.Settle();
  std::cout << "settled\n" << client.checked_bytes() << '\n';
  std::this_thread::sleep_for(20 * kPatience);
  std::_Exit(1);
}

}  // namespace

const ChildProgram kChaosClient("chaos", RunChaosClient);

}  // namespace npulink::test
