// What the tests of streams share.

#ifndef NPULINK_TESTS_INTEGRATION_STREAM_RIG_H_
#define NPULINK_TESTS_INTEGRATION_STREAM_RIG_H_

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>

#include "client/core/control/control.h"
#include "npulink/stream.h"
#include "npulink/v1/stream.pb.h"
#include "tests/integration/native_pair.h"

namespace npulink::test {

template <typename T = uint64_t>
T* Zeros(const Session& session, size_t count = 1) {
  void* const memory = Unwrap(session.Allocate(0, count * sizeof(T)));
  return static_cast<T*>(std::memset(memory, 0, count * sizeof(T)));
}

// Holds streams until it is opened.
class Gate {
 public:
  explicit Gate(const Session& session) : word_(Zeros(session)) {}

  absl::Status TryHold(const Stream& stream) const {
    return stream.WaitValue(word_, Comparison::kAtLeast, *word_ + 1);
  }
  void Hold(const Stream& stream) const { REQUIRE_OK(TryHold(stream)); }
  void Open() const { ++std::atomic_ref(*word_); }

 private:
  uint64_t* word_;
};

inline v1::ListStreamsResponse ListStreams(const internal::Control& control) {
  v1::ListStreamsResponse list;
  REQUIRE_OK(control.Call(v1::ListStreamsRequest(), list));
  return list;
}

inline std::optional<TaskFailure::Kind> FailedKind(const absl::Status& status) {
  const std::optional<TaskFailure> failure = FailedTask(status);
  return failure ? std::optional(failure->kind) : std::nullopt;
}

inline absl::Status Fails() { return absl::InternalError("as planned"); }

// One client with a context and a stream.
struct Rig {
  // When this returns, the daemon has started each task that can start.
  v1::ListStreamsResponse List() const {
    ListStreams(*control);
    return ListStreams(*control);
  }

  Daemon daemon;
  std::unique_ptr<internal::Control> control = Unwrap(internal::Control::Connect(daemon.socket()));
  Session session = Unwrap(Session::Attach(daemon.socket()));
  Context context = Unwrap(Context::Create(session, 0));
  Stream stream = Unwrap(context.CreateStream());
  Gate gate{session};
  uint64_t* word = Zeros(session);
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_STREAM_RIG_H_
