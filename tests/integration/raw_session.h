// A session made without libnpulink, for tests of what the library would never send.

#ifndef NPULINK_TESTS_INTEGRATION_RAW_SESSION_H_
#define NPULINK_TESTS_INTEGRATION_RAW_SESSION_H_

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <memory>

#include "client/core/control/control.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/mapping.h"
#include "proto/ipc/descriptors.h"
#include "proto/ipc/ring.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {

struct RawSession {
  explicit RawSession(const Daemon& daemon, uint64_t session_token = 77)
      : token(session_token),
        control(Unwrap(internal::Control::Connect(daemon.socket()))),
        descriptors(
            Unwrap(ipc::ConnectUnix(ipc::DescriptorSocketPath(daemon.socket()), SOCK_SEQPACKET))) {
    const base::UniqueFd self(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
    REQUIRE_OK(ipc::SendParcel(descriptors.get(), token, {ring.get(), doorbell.get(), self.get()}));
    v1::AttachRequest request;
    request.set_protocol_version(ipc::kClientProtocolVersion);
    REQUIRE_OK(Call<v1::AttachResponse>(request));
  }

  template <typename Response, typename Request>
  absl::Status Call(Request request) const {
    request.set_session(token);
    Response response;
    return control->Call(request, response);
  }

  uint64_t token;
  std::unique_ptr<internal::Control> control;
  base::UniqueFd descriptors;
  base::UniqueFd ring = Unwrap(base::CreateSealedMemory("ring", sizeof(ipc::SessionRing)));
  base::UniqueFd doorbell{eventfd(0, EFD_CLOEXEC)};
};

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_RAW_SESSION_H_
