// The memory that an endpoint has registered, and what it has imported from peers. Any thread may
// call it.

#ifndef NPULINK_CLIENT_CANN_HCOMM_MEMORY_H_
#define NPULINK_CLIENT_CANN_HCOMM_MEMORY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "client/cann/hcomm/range_index.h"
#include "hcomm/hcomm_res_defs.h"
#include "npulink/endpoint.h"
#include "proto/base/mutex.h"

namespace npulink::hcomm {

// The regions that a channel may touch, in order; or none for all.
using RegionList = std::optional<std::vector<RegionId>>;

class OwnMemory {
 public:
  OwnMemory(Endpoint& endpoint, const EndpointDesc& owner);

  absl::StatusOr<HcommMemHandle> Register(const CommMem& memory);
  absl::Status Unregister(HcommMemHandle handle);
  absl::Status UnregisterAll();
  // Valid until the memory is unregistered.
  absl::StatusOr<absl::Span<char>> Export(HcommMemHandle handle);

  absl::StatusOr<RegionList> RegionsOf(absl::Span<const HcommMemHandle> handles) const;
  // kOutOfRange unless one of the regions holds all of it.
  absl::Status Check(Range range, const RegionList& regions) const;

 private:
  struct Registration {
    RegionId region{};
    Range range;
    std::string descriptor;
  };

  Endpoint& endpoint_;
  const EndpointDesc owner_;

  mutable base::Mutex mutex_;
  std::map<HcommMemHandle, Registration> registrations_ ABSL_GUARDED_BY(mutex_);
  RangeIndex by_address_ ABSL_GUARDED_BY(mutex_);
};

class ImportedMemory {
 public:
  struct Import {
    // Never that of an earlier import.
    uint64_t id = 0;
    Range range;
  };

  // Both give HCCL_E_AGAIN when they only change the count of references.
  absl::Status Add(absl::string_view descriptor, CommMem& memory);
  absl::Status Remove(absl::string_view descriptor);

  // Peers may have the same addresses, so there may be several.
  std::vector<Import> Holding(Range range) const;

 private:
  struct Counted {
    Import import;
    uint64_t references = 0;
  };

  mutable base::Mutex mutex_;
  std::map<std::string, Counted> by_descriptor_ ABSL_GUARDED_BY(mutex_);
  RangeIndex by_address_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace npulink::hcomm

#endif  // NPULINK_CLIENT_CANN_HCOMM_MEMORY_H_
