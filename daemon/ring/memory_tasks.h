// Fills and 64-bit words, in memory that the client allocated through npulink.

#ifndef NPULINK_DAEMON_RING_MEMORY_TASKS_H_
#define NPULINK_DAEMON_RING_MEMORY_TASKS_H_

#include <cstdint>
#include <map>
#include <memory>

#include "daemon/transfer/transfer_end.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// The result is one piece of memory, or empty.
absl::StatusOr<Extents> ResolveAllocated(const SessionResources& session, uint64_t address,
                                         uint64_t length, uint64_t newest_region);

// These work on the end's device, and give it its result. They stop if it is revoked.
void Fill(std::shared_ptr<TransferEnd> end, uint8_t value);
void UpdateWord(std::shared_ptr<TransferEnd> end, uint64_t value, bool add);

// These are the tasks of a session that wait for a word to take a value. The object lives on its
// loop, in a shared_ptr.
class WordWaits : public std::enable_shared_from_this<WordWaits> {
 public:
  explicit WordWaits(driver::Executor& loop) : loop_(loop) {}

  void Add(const ipc::Task& task, std::shared_ptr<TransferEnd> word);
  // Memory has changed, or something was revoked.
  void Recheck();

 private:
  struct Wait {
    ipc::Task task;
    std::shared_ptr<TransferEnd> word;
    driver::Clock::time_point began;
    bool reading = false;
  };

  void CheckAll();
  void Check(uint64_t id);
  void OnValue(uint64_t id, const absl::StatusOr<uint64_t>& held);
  void End(uint64_t id, absl::Status result);

  driver::Executor& loop_;
  std::map<uint64_t, Wait> waits_;
  uint64_t last_id_ = 0;
  driver::Timer timer_;
  bool recheck_posted_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RING_MEMORY_TASKS_H_
