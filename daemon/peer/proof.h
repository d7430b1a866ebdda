// What the TLS handshake of a control connection has shown of its other end.

#ifndef NPULINK_DAEMON_PEER_PROOF_H_
#define NPULINK_DAEMON_PEER_PROOF_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "config/address.h"

namespace npulink::daemon {

struct Proof {
  // It names the connection, and only its two ends know it (RFC 9266).
  std::string binding;
  // The cluster key that it knew. It is empty if it showed a certificate.
  std::string key_id;
  // The addresses in that certificate, and when it or one above it expires.
  std::vector<config::IpAddress> certified;
  absl::Time expiry = absl::InfiniteFuture();
};

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_PEER_PROOF_H_
