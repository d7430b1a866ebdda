#include "tests/bench/wheel_mover.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/process/spawn.h"
#include "proto/base/mapping.h"
#include "tests/bench/measure.h"
#include "tests/support/files.h"

namespace npulink::harness {
namespace {

using bench::Expect;

constexpr std::array kWheelNames = {"nixl", "nixl-thread", "mooncake", "mooncake-wide"};
// This is MADV_COLLAPSE.
constexpr int kMakeHugePages = 25;

// A child interpreter does the moving, in a pool that it shares with this process, which checks it.
// The child is stopped between its turns, so that its threads take nothing from other contenders.
class WheelMover final : public Mover {
 public:
  template <size_t kName>
  static absl::StatusOr<std::unique_ptr<Mover>> Open(const Party& party) {
    return std::make_unique<WheelMover>(party, kWheelNames[kName]);
  }

  WheelMover(const Party& party, const char* name) : party_(party) {
    const Workload& workload = party.scenario.workload;
    const size_t bytes = (workload.pool_bytes() / base::kHugePageBytes + 2) * base::kHugePageBytes;
    const base::UniqueFd memory = Expect(base::CreateSealedMemory("pool", bytes));
    mapping_ = Expect(base::Mapping::OfSealedMemory(memory.get(), bytes));
    std::byte* next = mapping_.data();
    pool_ = Expect(Pool::Create(workload, party.side, [&](size_t size) {
      return std::shared_ptr<std::byte>(std::exchange(next, next + size), [](std::byte*) {});
    }));
    // It gets the same size of page as npulink does.
    if (party.scenario.memory == Memory::kDevice)
      madvise(mapping_.data(), bytes - base::kHugePageBytes, kMakeHugePages);

    auto [own, theirs] = Expect(Wire::Pair());
    wire_ = std::move(own);
    const char* const python = secure_getenv("RIVALS_PYTHON");
    Expect(python != nullptr, "set RIVALS_PYTHON");
    child_ = Expect(process::Spawn(
        {.command = {python, test::SourcePath("tests/bench/wheel_party.py"), name,
                     party.scenario.transport == Transport::kShm ? "shm" : "tcp",
                     party.ip(party.side), absl::StrCat(workload.layers),
                     absl::StrCat(workload.pool_blocks), absl::StrJoin(workload.caches(), ",")},
         .descriptors = {theirs.fd(), STDERR_FILENO, STDERR_FILENO, memory.get()}}));
    theirs = Wire();
    Expect(party.peer.Send(FixedText<16384>(Ask(""))));
    Ask(std::string(Expect(party.peer.Receive<FixedText<16384>>()).view()));
    Rest();
  }

  ~WheelMover() override {
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  const Pool* own_pool() const override { return &*pool_; }

  absl::Status Move(const BlockTable& table) override {
    const bool push = party_.scenario.operation == Operation::kPush;
    const bool asks = (party_.side == Side::kPrefill) == push;
    kill(child_, SIGCONT);
    const char* const verb = push ? "WRITE" : "READ";
    Ask(absl::StrCat(asks ? verb : "serve", " ",
                     absl::StrJoin(push ? table.source : table.destination, ","), " ",
                     absl::StrJoin(push ? table.destination : table.source, ",")));
    Rest();
    return absl::OkStatus();
  }

 private:
  // Sends a line, and gives the one that answers it.
  std::string Ask(std::string line) const {
    line += '\n';
    Expect(send(wire_.fd(), line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line),
           "the rival has ended");
    for (line.clear(); !line.ends_with('\n');) {
      std::array<char, 4096> part{};
      const ssize_t size = read(wire_.fd(), part.data(), part.size());
      Expect(size > 0, "the rival has ended");
      line.append(part.data(), size);
    }
    line.pop_back();
    return line;
  }

  void Rest() const {
    Expect(party_.peer.Send(true));
    Expect(party_.peer.Receive<bool>());
    kill(child_, SIGSTOP);
  }

  const Party& party_;
  base::Mapping mapping_;
  std::optional<Pool> pool_;
  Wire wire_;
  pid_t child_ = -1;
};

}  // namespace

const std::array<Contender, 4> kWheelRivals = {{{kWheelNames[0], WheelMover::Open<0>},
                                                {kWheelNames[1], WheelMover::Open<1>},
                                                {kWheelNames[2], WheelMover::Open<2>},
                                                {kWheelNames[3], WheelMover::Open<3>}}};

}  // namespace npulink::harness
