// An endpoint of the daemon's own, with one small buffer. A channel on it reaches nothing else.

#ifndef NPULINK_DAEMON_ADMIN_SCRATCH_END_H_
#define NPULINK_DAEMON_ADMIN_SCRATCH_END_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "daemon/session/session.h"

namespace npulink::daemon {

// The object lives on the control loop. Its channel must be closed before it goes.
class ScratchEnd {
 public:
  // Part of the peer protocol, like the pattern.
  static constexpr uint64_t kBytes = 4 << 20;

  static absl::StatusOr<std::unique_ptr<ScratchEnd>> Create(const Session::Context& context,
                                                            uid_t user);

  Endpoint& endpoint() { return endpoint_; }

  // No two words of a pattern are equal, and patterns of different seeds differ in every word.
  void Fill(uint64_t seed);
  // kDataLoss names the first word that is not the pattern's.
  absl::Status Check(uint64_t seed) const;

  // Between the first bytes of this end and those of the other.
  absl::Status Start(const Channel& channel, Action action, uint64_t bytes,
                     TransferEnd::Done done) const;

 private:
  ScratchEnd() = default;

  Owner owner_;
  Endpoint endpoint_{.owner = owner_, .id = 1, .device = Devices::kHostMemory};
  // The owner's address space holds the memory.
  absl::Span<uint64_t> words_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_ADMIN_SCRATCH_END_H_
