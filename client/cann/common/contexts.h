// ACL's contexts, and which of them is current in each thread. Any thread may call it.

#ifndef NPULINK_CLIENT_CANN_COMMON_CONTEXTS_H_
#define NPULINK_CLIENT_CANN_COMMON_CONTEXTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cann/common/handle_table.h"
#include "npulink/stream.h"
#include "proto/base/mutex.h"

namespace npulink::cann {

class ContextRecord {
 public:
  struct Opened {
    Context context;
    void* default_stream = nullptr;
  };

  ContextRecord(int device, bool is_default) : device_(device), is_default_(is_default) {}

  void* handle() const { return handle_; }
  int device() const { return device_; }
  bool is_default() const { return is_default_; }

  // The daemon's context is made on first use, so a program without streams pays for none.
  absl::StatusOr<Opened> Open();
  std::optional<Context> IfOpen() const;
  // Waits for its tasks, and ends the handles of its streams and events.
  void Close();

 private:
  void* const handle_ = NewHandle();
  const int device_;
  const bool is_default_;

  mutable base::Mutex mutex_;
  std::optional<Opened> opened_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

// A device id must have passed CheckDevice.
class Contexts {
 public:
  enum class References { kOne, kAll };

  // kFailedPrecondition if this thread has none.
  absl::StatusOr<std::shared_ptr<ContextRecord>> Current() const;
  static void MakeCurrent(const ContextRecord& record);

  // Adds a reference to the device's default context, and makes that current.
  void Select(int device);
  // The default context is closed with its last reference.
  void Release(int device, References references);

  // It becomes current.
  absl::StatusOr<void*> Create(int device);
  void Destroy(ContextRecord& record);

  const HandleTable<ContextRecord>& table() const { return table_; }

 private:
  struct Default {
    std::shared_ptr<ContextRecord> record;
    uint64_t references = 0;
  };

  HandleTable<ContextRecord> table_;
  mutable base::Mutex mutex_;
  // By device.
  std::map<int, Default> defaults_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_CONTEXTS_H_
