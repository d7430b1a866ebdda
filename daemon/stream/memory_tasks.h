// Fills and 64-bit words, in memory that the client allocated through npulink.

#ifndef NPULINK_DAEMON_STREAM_MEMORY_TASKS_H_
#define NPULINK_DAEMON_STREAM_MEMORY_TASKS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "daemon/transfer/side.h"
#include "driver/worker_pool.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// The result is one piece of device memory, or empty.
absl::StatusOr<Extents> ResolveAllocated(const ClientMemory& memory, uint64_t address,
                                         uint64_t length, uint64_t newest_region);

// These block.
absl::Status FillPart(driver::Device& device, const Extents& extents, uint64_t offset,
                      uint64_t length, uint8_t value);
absl::Status UpdateWord(driver::Device& device, ClientMemory& memory, const Extents& word,
                        uint64_t value, bool add);
absl::StatusOr<bool> CompareWord(driver::Device& device, const Extents& word,
                                 ipc::Comparison comparison, uint64_t value);

// Fills the side in chunks, in its session's turns. It stops when the side or its memory is
// revoked.
void FillOnWorkers(driver::WorkerPool& workers, std::shared_ptr<Side> side, uint8_t value);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_STREAM_MEMORY_TASKS_H_
