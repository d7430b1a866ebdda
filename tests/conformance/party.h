// Runs test steps in real application processes. A process stays with the daemon that it first
// used, so each party is a child: this same program, started again.
//
//   CHECK(IN(pair.d, app.dist->PullKvCache({kP, 1, 0}, app.caches[1])) == LLM_SUCCESS);

#ifndef NPULINK_TESTS_CONFORMANCE_PARTY_H_
#define NPULINK_TESTS_CONFORMANCE_PARTY_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <type_traits>
#include <vector>

#include "tests/conformance/app.h"
#include "tests/support/daemon.h"
#include "tests/support/guest.h"
#include "tests/support/process.h"

// Evaluates the expression in the party, where `app` is its App. The local variables that it uses
// are copied there byte by byte, so they must be numbers, not pointers.
#define IN(party, ...) (party).Run([=]([[maybe_unused]] App& app) { return __VA_ARGS__; })

namespace npulink::test {

// A code, and a part of the message that must come with it.
struct Error {
  Status code = LLM_FAILED;
  std::string cause;
};
std::ostream& operator<<(std::ostream& out, const Error& error);

struct Outcome {
  // A failure without a message equals nothing.
  bool operator==(Status expected) const {
    return code == expected && message.empty() == (code == LLM_SUCCESS);
  }
  bool operator==(const Error& expected) const {
    return code == expected.code && message.find(expected.cause) != std::string::npos;
  }

  Status code = LLM_FAILED;
  std::string message;
  std::vector<Status> rets;
  std::string output;
  std::chrono::milliseconds took{};
};
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);

using Rets = std::vector<Status>;

// A copy of a cache, on which a test works out what a transfer should leave.
class Image {
 public:
  Image(std::string bytes, size_t tensors);

  struct Place {
    size_t first_tensor = 0;
    size_t offset = 0;
  };
  // Takes `length` bytes from each of `tensors` tensors of `source`.
  Image& Put(const Image& source, Place from, Place to, size_t length, size_t tensors = 4);
  // For blocks of 64 bytes.
  Image& PutBlocks(const Image& source, const BlockList& from, const BlockList& to,
                   size_t from_tensor = 0, size_t to_tensor = 0, size_t tensors = 4);

  bool operator==(const Image&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Image& image);

 private:
  std::string bytes_;
  size_t tensor_bytes_;
};

class Party {
 public:
  // Its App is not initialised yet.
  Party(const Environment& environment, uint64_t id, const std::string& own_ip = "127.0.0.1",
        const std::string& peer_ip = "127.0.0.1", Memory memory = Memory::kAclrtMalloc);
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  // The test fails unless the process was killed or ends cleanly.
  ~Party();

  template <typename Step>
  Outcome Run(const Step& step) {
    static_assert(std::is_trivially_copyable_v<Step>);
    const Entry entry = [](const void* copy, App& app) {
      return static_cast<Status>((*static_cast<const Step*>(copy))(app));
    };
    return Run(entry, &step, std::is_empty_v<Step> ? 0 : sizeof(step));
  }

  Image Read(int64_t cache_id = 1);

  void Kill();
  // Kills it if it is running, and starts it afresh.
  void Restart();

  using Entry = Status (*)(const void* step, App& app);

 private:
  Outcome Run(Entry entry, const void* step, size_t size);

  Environment environment_;
  std::vector<std::string> command_;
  std::optional<Process> process_;
};

enum class Topology { kOneDaemon, kTwoDaemons };

struct Setting {
  Topology topology = Topology::kOneDaemon;
  Memory memory = Memory::kAclrtMalloc;
};
std::ostream& operator<<(std::ostream& out, const Setting& setting);

// One daemon has no use for RoCE, so a run over it leaves those settings out.
inline std::vector<Setting> SettingsWith(std::initializer_list<Memory> memories) {
  std::vector<Setting> settings;
  for (const Memory memory : memories) {
    if (!OverRoce()) settings.push_back({Topology::kOneDaemon, memory});
    settings.push_back({Topology::kTwoDaemons, memory});
  }
  return settings;
}

// For GENERATE(from_range(...)).
inline const std::vector<Setting> kBothTopologies = SettingsWith({Memory::kAclrtMalloc});
inline const std::vector<Setting> kAllSettings =
    SettingsWith({Memory::kAclrtMalloc, Memory::kMalloc});

// P, D and their daemons.
class Pair {
 public:
  enum Stage {
    kFresh,
    // Both are initialised and have cache 1, of four tensors of 8 x 64 bytes. P listens.
    kRegistered,
    // D has also linked to P.
    kLinked,
  };

  Pair(Setting setting, Stage stage);

  Daemon& p_daemon() { return single_ ? *single_ : (*cluster_)[0]; }
  Daemon& d_daemon() { return single_ ? *single_ : (*cluster_)[1]; }

  // Take a fresh party to kRegistered.
  void SetUpP();
  void SetUpD();

  // Whether a pull of all of cache 1, with fresh contents, brings the right bytes. Throws if the
  // pull fails.
  static bool Pulls(Party& destination, Party& source, uint64_t source_id);
  bool DPulls() { return Pulls(d, p, kP); }
  bool PPulls() { return Pulls(p, d, kD); }

 private:
  std::unique_ptr<Daemon> single_;
  std::unique_ptr<Cluster> cluster_;

 public:
  Party p;
  Party d;
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_CONFORMANCE_PARTY_H_
