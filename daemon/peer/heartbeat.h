// Tells a peer that this daemon lives, and notices when the peer falls silent. One serves all the
// channels between two daemons.

#ifndef NPULINK_DAEMON_PEER_HEARTBEAT_H_
#define NPULINK_DAEMON_PEER_HEARTBEAT_H_

#include <utility>

#include "driver/executor.h"

namespace npulink::daemon {

// Lives on its loop.
class Heartbeat {
 public:
  using Duration = driver::Clock::duration;

  // Each daemon has its own limit for the other's silence. `on_silence` may destroy this.
  Heartbeat(driver::Executor& loop, Duration own_limit, Duration others_limit,
            driver::Callback beat, driver::Callback on_silence)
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
      const driver::Clock::time_point now = loop_.Now();
      // If it is this daemon that was held up, the peer's messages may be waiting to be read.
      const Duration beat = limit_ / kBeatsPerLimit;
      if (now - due > beat / 4) return Listen(beat);
      if (now - heard_ < limit_) return Listen(heard_ + limit_ - now);
      std::exchange(on_silence_, nullptr)();
    });
  }

  driver::Executor& loop_;
  const Duration limit_;
  const Duration period_;
  driver::Callback beat_;
  driver::Callback on_silence_;
  driver::Clock::time_point heard_ = loop_.Now();
  driver::Timer beating_;
  driver::Timer listening_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_HEARTBEAT_H_
