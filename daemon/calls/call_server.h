// Answers the calls of call.proto for one session, so that its process need not.

#ifndef NPULINK_DAEMON_CALLS_CALL_SERVER_H_
#define NPULINK_DAEMON_CALLS_CALL_SERVER_H_

#include <atomic>
#include <memory>
#include <string>

#include "daemon/calls/label_table.h"
#include "daemon/calls/note_writer.h"
#include "daemon/handover/offer_table.h"
#include "daemon/transfer/call_handler.h"
#include "proto/ipc/ring.h"

namespace npulink::daemon {

// The work happens on the loop of the session's ring, in order.
class CallServer final : public CallHandler, public std::enable_shared_from_this<CallServer> {
 public:
  // `take_tasks` takes all that the client has submitted. A process may tell its peer of an offer
  // as soon as it has queued it, and the claim must then find it.
  CallServer(driver::Executor& loop, std::shared_ptr<ipc::SessionRing> ring,
             driver::Callback take_tasks)
      : loop_(loop), ring_(std::move(ring)), take_tasks_(std::move(take_tasks)), offers_(loop) {}

  // Any thread may call these.
  absl::StatusOr<std::shared_ptr<TransferEnd>> Receive(const std::shared_ptr<ChannelAccess>& access,
                                                       absl::string_view call,
                                                       Respond respond) override;
  absl::StatusOr<std::shared_ptr<TransferEnd>> GrantToClaim(
      const std::shared_ptr<ChannelAccess>& access, uint64_t claim,
      absl::Span<const uint64_t> selection) const override;
  // An earlier daemon had this label.
  void Republish(uint32_t endpoint, v1::Call::Label label);
  // The endpoint is closed.
  void Forget(uint32_t endpoint);
  uint32_t offer_count() const { return offers_.offer_count(); }
  uint32_t claim_count() const { return offers_.claim_count(); }

  // The rest is for the loop. This serves a call from the session's own process.
  absl::Status Serve(uint32_t endpoint, absl::string_view call);
  OfferTable& offers() { return offers_; }
  // The client is gone.
  void Close();

 private:
  struct Caller {
    uint32_t endpoint = 0;
    uint64_t channel = 0;
    std::shared_ptr<const SessionResources> session;
  };

  absl::StatusOr<v1::Reply> ServePeer(const Caller& caller, const v1::Call& call);
  void ServeClaim(const Caller& caller, const v1::Call::Claim& claim, Respond respond);

  driver::Executor& loop_;
  // The ring is null once the server is closed.
  std::shared_ptr<ipc::SessionRing> ring_;
  driver::Callback take_tasks_;
  std::atomic<uint64_t> newest_reservation_ = 0;
  OfferTable offers_;
  LabelTable labels_;
  NoteWriter notes_;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_CALLS_CALL_SERVER_H_
