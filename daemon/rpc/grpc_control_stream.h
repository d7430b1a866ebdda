// One Exchange call as a ControlStream: what is the same for the daemon that calls and the one that
// answers.

#ifndef NPULINK_DAEMON_RPC_GRPC_CONTROL_STREAM_H_
#define NPULINK_DAEMON_RPC_GRPC_CONTROL_STREAM_H_

#include <deque>
#include <memory>
#include <utility>

#include "daemon/peer/control_stream.h"
#include "daemon/rpc/grpc_support.h"
#include "driver/runtime/executor.h"

namespace npulink::daemon {

// All of its state belongs to the control loop. Each operation holds the control stream until it is
// over.
class GrpcControlStream : public ControlStream,
                          public std::enable_shared_from_this<GrpcControlStream> {
 public:
  GrpcControlStream(driver::Executor& control, Queue::Lease queue)
      : queue_(std::move(queue)), control_(control) {}

  // What is sent in one turn of the loop, or during one write, goes in one frame.
  void Send(v1::PeerMessage message) final {
    if (outgoing_.empty() || outgoing_.back().messages_size() == kMessagesPerFrame) {
      outgoing_.emplace_back();
    }
    *outgoing_.back().add_messages() = std::move(message);
    if (std::exchange(flush_posted_, true)) return;
    control_.Post([self = shared_from_this()] {
      self->flush_posted_ = false;
      self->Flush();
    });
  }

 protected:
  virtual void Read(v1::PeerFrame& frame, void* tag) = 0;
  virtual void Write(const v1::PeerFrame& frame, void* tag) = 0;
  // Nothing more will come.
  virtual void OnEndOfInput() = 0;

  // A tag whose completion runs on the control loop.
  void* OnControl(Completion completion) {
    return TagOn(control_, shared_from_this(), std::move(completion));
  }

  // The call is under way.
  void Begin() {
    may_write_ = true;
    Flush();
    ReadNext();
  }

  const Queue::Lease queue_;
  // This is null once the control stream is closed.
  Listener* listener_ = nullptr;
  bool may_write_ = false;

 private:
  static constexpr int kMessagesPerFrame = 4096;

  void Flush() {
    if (!may_write_ || listener_ == nullptr || outgoing_.empty()) return;
    may_write_ = false;
    // After a failed write, the read fails too and reports it.
    Write(outgoing_.front(), OnControl([this](bool ok) {
            may_write_ = ok;
            Flush();
          }));
    outgoing_.pop_front();
  }

  void ReadNext() {
    Read(incoming_, OnControl([this](bool ok) {
           if (!ok) return OnEndOfInput();
           for (const v1::PeerMessage& message : incoming_.messages()) {
             if (listener_ != nullptr) listener_->OnMessage(message);
           }
           incoming_ = {};
           listener_ != nullptr ? ReadNext() : OnEndOfInput();
         }));
  }

  driver::Executor& control_;
  v1::PeerFrame incoming_;
  std::deque<v1::PeerFrame> outgoing_;
  bool flush_posted_ = false;
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_RPC_GRPC_CONTROL_STREAM_H_
