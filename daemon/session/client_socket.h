// Keeps the descriptors that a client passes from stalling the daemon.
//
// The last close of a descriptor can wait for as long as its maker likes: a socket may linger, and
// a file of FUSE may never be flushed. Any Unix socket can carry one, which is closed when the
// message is read without room for it, or when the socket is closed with the message unread.

#ifndef NPULINK_DAEMON_SESSION_CLIENT_SOCKET_H_
#define NPULINK_DAEMON_SESSION_CLIENT_SOCKET_H_

#include <vector>

#include <sys/socket.h>
#include "daemon/tenant/account.h"
#include "proto/base/unique_fd.h"

namespace npulink::daemon {

// While it lives, a signal ends any interruptible wait of this thread within a millisecond.
class InterruptWaits {
 public:
  InterruptWaits();
  InterruptWaits(const InterruptWaits&) = delete;
  InterruptWaits& operator=(const InterruptWaits&) = delete;
  ~InterruptWaits();
};

// A connection from a client. Read it only under InterruptWaits.
class ClientSocket {
 public:
  explicit ClientSocket(base::UniqueFd socket);
  ClientSocket(ClientSocket&&) = default;
  ClientSocket& operator=(ClientSocket&&) = delete;
  ~ClientSocket();

  int get() const { return socket_.get(); }
  // These are the credentials of the process that connected, as the kernel reports them.
  const ucred& credentials() const { return credentials_; }
  // Holds the charge until it is closed.
  void Bear(Charge charge) { charge_ = std::move(charge); }

 private:
  ucred credentials_{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};
  Charge charge_;
  base::UniqueFd socket_;
};

// This says whether it is a memfd, an eventfd or a pidfd. Those are all that the library passes,
// and no call on them waits for another process.
bool IsExpectedDescriptor(const base::UniqueFd& descriptor);

// Closes them on a thread of their own, which holds the charge until it is done.
void CloseInBackground(std::vector<base::UniqueFd> descriptors, Charge charge);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SESSION_CLIENT_SOCKET_H_
