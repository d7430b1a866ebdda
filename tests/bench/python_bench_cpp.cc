// The C++ party of python_bench.py, which loads it. A whole run is one call into it.

#include <cstdint>
#include <iostream>
#include <memory>
#include <vector>

#include "npulink/endpoint.h"
#include "proto/base/status_macros.h"

namespace {

constexpr std::chrono::seconds kTimeout{60};

struct Party {
  std::unique_ptr<npulink::Endpoint> endpoint;
  uint64_t peer = 0;
  std::vector<npulink::Blocks> caches;
};

Party& TheParty() {
  static Party& party = *new Party;
  return party;
}

template <typename Function>
bool Succeeds(Function function) {
  const absl::Status status = function(TheParty());
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok();
}

}  // namespace

extern "C" {

bool Open(int device, const char* name) {
  return Succeeds([&](Party& party) {
    ASSIGN_OR_RETURN(const npulink::Session session, npulink::Session::Default());
    ASSIGN_OR_RETURN(party.endpoint, npulink::Endpoint::Open(
                                         session, {device, static_cast<uint64_t>(device), name}));
    return absl::OkStatus();
  });
}

bool Register(void** tensors, uint32_t count, uint32_t blocks, uint32_t block_bytes) {
  return Succeeds([&](Party& party) {
    const uint64_t id = party.caches.size();
    party.caches.push_back({.cache = id, .tensor_count = count, .length = block_bytes});
    return party.endpoint->RegisterCache(
        id, {std::vector<void*>(tensors, tensors + count), blocks, block_bytes});
  });
}

bool Link(const char* name) {
  return Succeeds([&](Party& party) {
    ASSIGN_OR_RETURN(party.peer, party.endpoint->LinkTo(name, kTimeout));
    return absl::OkStatus();
  });
}

bool Pull(const uint64_t* source, const uint64_t* destination, uint32_t count) {
  return Succeeds([&](Party& party) {
    for (npulink::Blocks from : party.caches) {
      npulink::Blocks to = from;
      from.indices = {source, count};
      to.indices = {destination, count};
      RETURN_IF_ERROR(party.endpoint->Pull(party.peer, absl::MakeConstSpan(&from, 1),
                                           absl::MakeConstSpan(&to, 1), kTimeout));
    }
    return absl::OkStatus();
  });
}
}
