// Tells a peer that this daemon lives, and notices when the peer falls silent. Two daemons keep one
// on their control connection and one on their lane, however many channels they share.

#ifndef NPULINK_DRIVER_RUNTIME_HEARTBEAT_H_
#define NPULINK_DRIVER_RUNTIME_HEARTBEAT_H_

#include <utility>

#include "driver/runtime/executor.h"

namespace npulink::driver {

// The object lives on its loop.
class Heartbeat {
 public:
  using Duration = Clock::duration;

  // Each daemon has its own limit for the other's silence. `on_silence` may destroy this.
  Heartbeat(Executor& loop, Duration own_limit, Duration others_limit, Callback beat,
            Callback on_silence)
      : loop_(loop),
        limit_(own_limit),
        period_(others_limit / kBeatsPerLimit),
        beat_(std::move(beat)),
        on_silence_(std::move(on_silence)) {
    Beat();
    Listen(limit_);
  }

  // Any message counts.
  void Heard() { heard_ = loop_.Now(); }

 private:
  static constexpr int kBeatsPerLimit = 3;

  void Beat() {
    beating_ = loop_.After(period_, [this] {
      beat_();
      Beat();
    });
  }

  void Listen(Duration time) {
    listening_ = loop_.After(time, [this, due = loop_.Now() + time] {
      const Clock::time_point now = loop_.Now();
      // If it is this daemon that was held up, the peer's messages may be waiting to be read.
      const Duration beat = limit_ / kBeatsPerLimit;
      if (now - due > beat / 4) return Listen(beat);
      if (now - heard_ < limit_) return Listen(heard_ + limit_ - now);
      std::exchange(on_silence_, nullptr)();
    });
  }

  Executor& loop_;
  const Duration limit_;
  const Duration period_;
  Callback beat_;
  Callback on_silence_;
  Clock::time_point heard_ = loop_.Now();
  Timer beating_;
  Timer listening_;
};

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_RUNTIME_HEARTBEAT_H_
