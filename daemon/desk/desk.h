// Answers the calls of call.proto for one session, so that its process need not.

#ifndef NPULINK_DAEMON_DESK_DESK_H_
#define NPULINK_DAEMON_DESK_DESK_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "daemon/desk/note_writer.h"
#include "daemon/desk/noticeboard.h"
#include "daemon/desk/offer_table.h"
#include "daemon/transfer/side.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// Its work happens on the loop of the session's ring, in order.
class Desk : public std::enable_shared_from_this<Desk> {
 public:
  // Gets the encoded reply, on any thread.
  using Replied = absl::AnyInvocable<void(absl::StatusOr<std::string>)>;

  // Without a ring it is closed from the start.
  Desk(driver::Executor& loop, std::shared_ptr<ipc::SessionRing> ring)
      : loop_(loop), ring_(std::move(ring)), offers_(loop) {}

  // From any thread. A call from the other end of a channel, which lasts as long as the side.
  absl::StatusOr<std::shared_ptr<Side>> Receive(const std::shared_ptr<Conduit>& conduit,
                                                absl::string_view call, Replied replied);
  // From any thread. The source of a pull whose parts all name a claim in place of a cache.
  absl::StatusOr<std::shared_ptr<Side>> Grant(const std::shared_ptr<Conduit>& conduit,
                                              absl::Span<const uint64_t> selection) const;
  // From any thread. A label that an earlier daemon had.
  void Republish(uint32_t endpoint, v1::Call::Label label);
  // From any thread. The endpoint is closed.
  void Forget(uint32_t endpoint);
  uint32_t offer_count() const { return offers_.offer_count(); }
  uint32_t claim_count() const { return offers_.claim_count(); }

  // The rest only on the loop. A call from the session's own process.
  absl::StatusOr<std::string> Serve(uint32_t endpoint, absl::string_view call);
  OfferTable& offers() { return offers_; }
  // The client is gone.
  void Close();

 private:
  struct Caller {
    uint32_t endpoint = 0;
    uint64_t channel = 0;
    std::weak_ptr<Path> path;
    std::shared_ptr<const ClientMemory> memory;
  };

  void ServePeer(const Caller& caller, const v1::Call& call, Answer answer);

  driver::Executor& loop_;
  // Null once it is closed.
  std::shared_ptr<ipc::SessionRing> ring_;
  OfferTable offers_;
  Noticeboard board_;
  NoteWriter notes_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_DESK_DESK_H_
