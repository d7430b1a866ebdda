// Small texts that an endpoint leaves with its daemon for its peers, and that they leave for it.
// For the vendor-compatible libraries, and no part of the public API.

#ifndef NPULINK_CLIENT_CORE_NOTICEBOARD_H_
#define NPULINK_CLIENT_CORE_NOTICEBOARD_H_

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "npulink/endpoint.h"

namespace npulink::internal {

// A cheap view; the endpoint must outlive it. Thread-safe. Texts may hold any bytes, and
// proto/npulink/v1/call.proto gives the limits.
class Noticeboard {
 public:
  explicit Noticeboard(const Endpoint& endpoint);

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
  Attachment& attachment_;
  uint32_t endpoint_;
};

}  // namespace npulink::internal

#endif  // NPULINK_CLIENT_CORE_NOTICEBOARD_H_
