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

// These have the version NPULINK_PRIVATE_<release>, and the C++ below describes them.
extern "C" {
using npulink_private_sink = void (*)(void* texts, npulink_text text);
npulink_error* npulink_private_check_call(npulink_session* session, npulink_text vendor_call);
npulink_error* npulink_private_select_device(npulink_session* session, int device);
bool npulink_private_current_device(npulink_session* session, int* device);
bool npulink_private_device_holding(npulink_session* session, const void* address, int* device);
npulink_error* npulink_private_check_not_forked();
void npulink_private_element_type(npulink_text name, npulink_private_sink sink, void* texts);
npulink_error* npulink_private_register_all_memory(npulink_endpoint* endpoint);
npulink_error* npulink_private_send_note(npulink_endpoint* endpoint, npulink_target target,
                                         npulink_text note, int64_t timeout_ms);
npulink_error* npulink_private_take_notes(npulink_endpoint* endpoint, npulink_private_sink sink,
                                          void* texts);
npulink_error* npulink_private_take_consumed(npulink_endpoint* endpoint, npulink_private_sink sink,
                                             void* texts);
npulink_error* npulink_private_publish(npulink_endpoint* endpoint, npulink_text name,
                                       npulink_text value);
npulink_error* npulink_private_retract(npulink_endpoint* endpoint, npulink_text name);
npulink_error* npulink_private_look_up(npulink_endpoint* endpoint, npulink_target target,
                                       npulink_text name, int64_t timeout_ms,
                                       npulink_private_sink sink, void* texts);
npulink_error* npulink_private_consume(npulink_endpoint* endpoint, npulink_target target,
                                       npulink_text name, npulink_text value, int64_t timeout_ms);
}

namespace npulink::extension {

using Texts = std::vector<std::string>;

inline void AddText(void* texts, npulink_text text) {
  static_cast<Texts*>(texts)->emplace_back(detail::View(text));
}

template <typename Function, typename... Arguments>
absl::StatusOr<Texts> GetTexts(Function function, Arguments... arguments) {
  Texts texts;
  if (npulink_error* const error = function(arguments..., AddText, &texts))
    return detail::Take(error);
  return texts;
}

// The result is kUnimplemented if the daemon lacks that vendor call, or that one of the features in
// proto/base/features.h. This does not ask the daemon.
inline absl::Status CheckCallAvailable(const Session& session, const std::string& vendor_call) {
  return detail::Take(npulink_private_check_call(session.handle(), detail::Text(vendor_call)));
}

// On real devices the application has the vendor's runtime, which keeps each thread's current
// device. Elsewhere the first of these does nothing, and the second gives nothing.
inline absl::Status SelectRuntimeDevice(const Session& session, int device) {
  return detail::Take(npulink_private_select_device(session.handle(), device));
}
inline std::optional<int> RuntimeDevice(const Session& session) {
  int device = 0;
  return npulink_private_current_device(session.handle(), &device) ? std::optional(device)
                                                                   : std::nullopt;
}

// The result is what the address was allocated on, which may be kHostMemory; or nothing.
inline std::optional<int> DeviceHolding(const Session& session, const void* address) {
  int device = 0;
  return npulink_private_device_holding(session.handle(), address, &device) ? std::optional(device)
                                                                            : std::nullopt;
}

// Lets peers reach all of the process's host memory until the endpoint is closed. The kernel copies
// it, so an address that is not mapped gives an error.
inline absl::Status RegisterAllMemory(const Endpoint& endpoint) {
  return detail::Take(npulink_private_register_all_memory(endpoint.handle()));
}

// A child that was forked after the library's first use gets kPermissionDenied.
inline absl::Status CheckNotForked() { return detail::Take(npulink_private_check_not_forked()); }
inline bool InForkedChild() { return !CheckNotForked().ok(); }

// A type that goes by several names gets NumPy's and torch's: "bfloat16" for "BF16".
inline std::string CanonicalElementType(const std::string& name) {
  Texts texts;
  npulink_private_element_type(detail::Text(name), AddText, &texts);
  return texts[0];
}

// A mailbox holds the small texts that an endpoint leaves with its daemon for its peers, and that
// they leave for it. Texts may hold any bytes, and proto/npulink/v1/call.proto gives the limits.
// The object is a cheap view for any thread, which the endpoint must outlive.
class Mailbox {
 public:
  explicit Mailbox(const Endpoint& endpoint) : endpoint_(endpoint.handle()) {}

  // Returns when the note is in the other process's memory. kResourceExhausted if too many are
  // unread.
  absl::Status SendNote(Target target, const std::string& note,
                        std::chrono::milliseconds timeout) const {
    return detail::Take(npulink_private_send_note(endpoint_, detail::ToC(target),
                                                  detail::Text(note), timeout.count()));
  }
  // The result is all that came for this endpoint, in order. It waits neither for more nor for the
  // daemon.
  absl::StatusOr<std::vector<std::string>> TakeNotes() const {
    return GetTexts(npulink_private_take_notes, endpoint_);
  }

  // Lets peers look the value up, with no help from this process. It replaces an earlier one.
  absl::Status Publish(const std::string& name, const std::string& value) const {
    return detail::Take(
        npulink_private_publish(endpoint_, detail::Text(name), detail::Text(value)));
  }
  // An unknown name is fine.
  absl::Status Retract(const std::string& name) const {
    return detail::Take(npulink_private_retract(endpoint_, detail::Text(name)));
  }

  // kNotFound if the other endpoint has not published it.
  absl::StatusOr<std::string> LookUp(Target target, const std::string& name,
                                     std::chrono::milliseconds timeout) const {
    const absl::StatusOr<Texts> found =
        GetTexts(npulink_private_look_up, endpoint_, detail::ToC(target), detail::Text(name),
                 timeout.count());
    if (!found.ok()) return found.status();
    return found->front();
  }
  // The names of this endpoint's labels that peers have consumed since the last call.
  absl::StatusOr<std::vector<std::string>> TakeConsumed() const {
    return GetTexts(npulink_private_take_consumed, endpoint_);
  }
  // Retracts the other endpoint's label if it still has this value.
  absl::Status Consume(Target target, const std::string& name, const std::string& value,
                       std::chrono::milliseconds timeout) const {
    return detail::Take(npulink_private_consume(endpoint_, detail::ToC(target), detail::Text(name),
                                                detail::Text(value), timeout.count()));
  }

 private:
  npulink_endpoint* endpoint_;
};

}  // namespace npulink::extension

#endif  // NPULINK_CLIENT_CORE_API_PRIVATE_H_
