// A client process under another user id, which does as the test says. Only root can start one.

#ifndef NPULINK_TESTS_INTEGRATION_OTHER_USER_H_
#define NPULINK_TESTS_INTEGRATION_OTHER_USER_H_

#include <sys/types.h>

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "npulink/v1/operator.pb.h"
#include "tests/support/daemon.h"

namespace npulink::test {

// It keeps the test's group, which lets it use the socket.
class OtherUser {
 public:
  OtherUser(const Daemon& daemon, uid_t uid);

  // The answer is "OK", a value, or an error as absl::Status prints it.
  //
  //   open CLUSTER [NAME]     an endpoint, whose cache 1 is filled with the byte CLUSTER
  //   link NAME               gives the cluster id there
  //   pull CLUSTER            gives the byte that fills its cache
  //   unlink CLUSTER NAME
  //   meet KEY IP dial|wait   opens a keyed channel
  //   await MILLISECONDS      gives the last such channel's status, as a number
  //   allocate BYTES
  //   stream                  a context with its default stream
  //   watch                   begins to watch channels
  //   watched                 gives the name of the first channel that the watch has told of
  template <typename... Words>
  std::string Do(const Words&... words) {
    process_.WriteLine(absl::StrCat(absl::StrCat(words, " ")...));
    return process_.ReadLine();
  }

  // Any RPC that needs no session.
  absl::Status Call(const google::protobuf::Message& request, google::protobuf::Message& response);
  v1::GetStatusResponse Status();

 private:
  Process process_;
};

// Sends SIGHUP with these contents in the settings file, and waits until the log says `outcome`.
void ReloadSettings(const Daemon& daemon, const TempDir& folder, const std::string& contents,
                    const std::string& outcome = "reloaded tenants and quotas");

inline constexpr char kSettingsName[] = "settings.json";

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_OTHER_USER_H_
