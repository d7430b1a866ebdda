// Holds what an instance of a C++ API has between its Initialize and its Finalize. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CANN_COMMON_ENGINE_SLOT_H_
#define NPULINK_CLIENT_CANN_COMMON_ENGINE_SLOT_H_

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "npulink/session.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"

namespace npulink::cann {

// Each call holds a reference to the engine, so a Finalize beside it frees nothing under it. The
// engine is closed at once all the same, which fences its memory and fails those calls. A
// forked child is turned away before the lock, which a thread of its parent may have held.
template <typename Engine>
class EngineSlot {
 public:
  using Opener = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Engine>>()>;
  enum class IfFull { kKeep, kReplace };

  ~EngineSlot() { Clear(); }

  // A forked child's copy belongs to its parent, may have been caught in mid-change, and must not
  // be destroyed.
  bool inherited() const { return used_ && !Session::Default().ok(); }

  // An error leaves the slot as it was.
  absl::Status Fill(IfFull if_full, Opener open) {
    RETURN_IF_ERROR(Session::Default().status());
    used_ = true;
    const base::Lock lock(mutex_);
    if (engine_ && if_full == IfFull::kKeep) return absl::OkStatus();
    ASSIGN_OR_RETURN(std::shared_ptr<Engine> opened, open());
    if (engine_) engine_->Close();
    engine_ = std::move(opened);
    return absl::OkStatus();
  }

  void Clear() {
    if (!used_ || inherited()) return;
    const base::Lock lock(mutex_);
    if (engine_) engine_->Close();
    engine_.reset();
  }

  absl::StatusOr<std::shared_ptr<Engine>> Acquire() {
    if (used_) {
      RETURN_IF_ERROR(Session::Default().status());
      const base::Lock lock(mutex_);
      if (engine_) return engine_;
    }
    return absl::UnknownError("this instance is not initialised; call Initialize first");
  }

 private:
  // Whether the process had attached by the time of a Fill.
  std::atomic<bool> used_ = false;
  base::Mutex mutex_;
  std::shared_ptr<Engine> engine_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::cann

#endif  // NPULINK_CLIENT_CANN_COMMON_ENGINE_SLOT_H_
