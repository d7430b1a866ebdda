// A mutex and a lock whose use Clang checks against the annotations on guarded fields.

#ifndef NPULINK_PROTO_BASE_MUTEX_H_
#define NPULINK_PROTO_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace npulink::base {

// This wraps std::mutex because Debian's absl::Mutex makes ThreadSanitizer report false races.
class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  // The analysis cannot see that a lambda runs under its caller's lock, so the lambda says so.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  std::mutex mutex_;
};

// A lock may be let go and taken again within its scope, also by a std::condition_variable_any.
template <typename Lockable>
class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Lockable& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() ABSL_UNLOCK_FUNCTION() {
    if (held_) mutex_.unlock();
  }

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    mutex_.lock();
    held_ = true;
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_ = false;
    mutex_.unlock();
  }

 private:
  Lockable& mutex_;
  bool held_ = true;
};

}  // namespace npulink::base

#endif  // NPULINK_PROTO_BASE_MUTEX_H_
