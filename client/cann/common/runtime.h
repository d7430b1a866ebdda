// What ACL keeps for the whole process. It is here because a process may load ACL under both of its
// names. A forked child may hold any of these locks, so call Session::Default() first, which fails
// there.

#ifndef NPULINK_CLIENT_CANN_COMMON_RUNTIME_H_
#define NPULINK_CLIENT_CANN_COMMON_RUNTIME_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "client/cann/common/contexts.h"
#include "client/cann/common/handle_table.h"
#include "client/cann/common/listeners.h"
#include "client/cann/common/reports.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"

namespace npulink::cann {

struct StreamRecord {
  StreamRecord(Stream native, bool owned, uint32_t creation_flags)
      : stream(std::move(native)), owned_by_program(owned), flags(creation_flags) {}

  const Stream stream;
  // Made by aclrtCreateStream, so the program may destroy it.
  const bool owned_by_program;
  const uint32_t flags;
  // The kernel's id of the thread that last queued a task through ACL.
  std::atomic<uint32_t> last_thread = 0;
  // Attributes that are only kept.
  std::atomic<uint32_t> overflow_switch = 0;
  std::atomic<uint32_t> custom_tag = 0;
  std::atomic<uint32_t> cache_op_info = 0;
};

struct EventRecord {
  EventRecord(Event native, bool complete) : event(std::move(native)), starts_complete(complete) {}

  const Event event;
  // An "Ex" event counts as complete until it is first recorded.
  const bool starts_complete;
  base::Mutex mutex;
  // The point of a reset that was queued after the latest record.
  std::optional<Event> reset ABSL_GUARDED_BY(mutex);
};

enum class Phase { kFresh, kInitialized, kFinalized };

struct Runtime {
  // Never destroyed, since threads may use it while the process exits.
  static Runtime& Get();

  // Ends the stream's handle and its subscription. False if the handle is unknown.
  bool RemoveStream(void* handle);

  std::atomic<Phase> phase = Phase::kFresh;
  Contexts contexts;
  HandleTable<StreamRecord> streams;
  HandleTable<EventRecord> events;
  Reports reports;
  Listeners listeners;
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_RUNTIME_H_
