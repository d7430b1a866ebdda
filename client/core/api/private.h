// What the vendor-compatible libraries and the Python package use beyond the public API.

#ifndef NPULINK_CLIENT_CORE_API_PRIVATE_H_
#define NPULINK_CLIENT_CORE_API_PRIVATE_H_

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "npulink/endpoint.h"

namespace npulink::internal {

// The result is kUnimplemented if the daemon lacks that vendor call, or that one of the features in
// proto/base/features.h. This does not ask the daemon.
absl::Status CheckCallAvailable(const Session& session, const std::string& vendor_call);

// On real devices the application has the vendor's runtime, which keeps each thread's current
// device. Elsewhere the first of these does nothing, and the second gives nothing.
absl::Status SelectRuntimeDevice(const Session& session, int device);
std::optional<int> RuntimeDevice(const Session& session);

// A child that was forked after the library's first use gets kPermissionDenied.
absl::Status CheckNotForked();
bool InForkedChild();

// A type that goes by several names gets NumPy's and torch's: "bfloat16" for "BF16".
std::string CanonicalElementType(const std::string& name);

// A mailbox holds the small texts that an endpoint leaves with its daemon for its peers, and that
// they leave for it. Texts may hold any bytes, and proto/npulink/v1/call.proto gives the limits.
// The object is a cheap view for any thread, which the endpoint must outlive.
class Mailbox {
 public:
  explicit Mailbox(const Endpoint& endpoint);

  // Returns when the note is in the other process's memory. kResourceExhausted if too many are
  // unread.
  absl::Status SendNote(Target target, const std::string& note,
                        std::chrono::milliseconds timeout) const;
  // All that came for this endpoint, in order. It waits neither for more nor for the daemon.
  absl::StatusOr<std::vector<std::string>> TakeNotes() const;

  // Lets peers look the value up, with no help from this process. It replaces an earlier one.
  absl::Status Publish(const std::string& name, const std::string& value) const;
  // An unknown name is fine.
  absl::Status Retract(const std::string& name) const;

  // kNotFound if the other endpoint has not published it.
  absl::StatusOr<std::string> LookUp(Target target, const std::string& name,
                                     std::chrono::milliseconds timeout) const;
  // The names of this endpoint's labels that peers have consumed since the last call.
  absl::StatusOr<std::vector<std::string>> TakeConsumed() const;
  // Retracts the other endpoint's label if it still has this value.
  absl::Status Consume(Target target, const std::string& name, const std::string& value,
                       std::chrono::milliseconds timeout) const;

 private:
  SessionImpl& impl_;
  uint32_t endpoint_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_API_PRIVATE_H_
