// The form in which shareable handles stand in for an IPC key.

#ifndef NPULINK_DRIVER_ASCEND_HANDLE_LIST_H_
#define NPULINK_DRIVER_ASCEND_HANDLE_LIST_H_

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace npulink::driver {

struct SharedMapping {
  uint64_t handle = 0;
  uint64_t bytes = 0;
};

// It begins with a NUL, as no key of the runtime does.
inline std::string EncodeHandles(const std::vector<SharedMapping>& mappings) {
  return std::string(1, '\0').append(reinterpret_cast<const char*>(mappings.data()),
                                     mappings.size() * sizeof(SharedMapping));
}

inline std::optional<std::vector<SharedMapping>> DecodeHandles(absl::string_view key) {
  if (key.size() <= 1 || key.size() % sizeof(SharedMapping) != 1 || key.front() != '\0')
    return std::nullopt;
  std::vector<SharedMapping> mappings(key.size() / sizeof(SharedMapping));
  std::memcpy(static_cast<void*>(mappings.data()), key.data() + 1, key.size() - 1);
  return mappings;
}

}  // namespace npulink::driver

#endif  // NPULINK_DRIVER_ASCEND_HANDLE_LIST_H_
