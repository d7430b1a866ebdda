// The C API's calls on an endpoint's life and memory.

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/api/boundary.h"
#include "client/core/api/hand_over.h"
#include "client/core/api/private.h"
#include "proto/base/host_names.h"

namespace npulink::internal {
namespace {

absl::StatusOr<Region> RegionAt(const void* start, uint64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (start == nullptr) return absl::InvalidArgumentError("cannot register a null address");
  if (bytes == 0 || bytes > ~address) {
    return absl::InvalidArgumentError(absl::StrCat("cannot register ", bytes, " bytes at 0x",
                                                   absl::Hex(address), "; check the size"));
  }
  return Region{.range = {address, bytes}};
}

absl::StatusOr<Registration> CacheRegistration(uint32_t endpoint, uint64_t id,
                                               const npulink_cache_layout& layout) {
  RETURN_IF_ERROR(CheckFlags(layout.flags, NPULINK_CACHE_OFFERS_ONLY));
  ASSIGN_OR_RETURN(const auto tensors, ArrayAt(layout.tensors, layout.tensor_count));
  const uint64_t stride = layout.block_stride != 0 ? layout.block_stride : layout.block_bytes;
  if (stride < layout.block_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the blocks of cache ", id,
                                                   " overlap: they have ", layout.block_bytes,
                                                   " bytes, and begin ", stride, " apart"));
  }
  uint64_t tensor_bytes = 0;
  if (layout.blocks == 0 || layout.block_bytes == 0 || tensors.empty() ||
      __builtin_mul_overflow(layout.blocks - 1, stride, &tensor_bytes) ||
      __builtin_add_overflow(tensor_bytes, layout.block_bytes, &tensor_bytes)) {
    return absl::InvalidArgumentError(absl::StrCat("cache ", id, " cannot have ", tensors.size(),
                                                   " tensors of ", layout.blocks, " blocks of ",
                                                   layout.block_bytes, " bytes"));
  }
  Registration cache{.key = {endpoint, Registration::Kind::kCache, id},
                     .blocks = layout.blocks,
                     .block_bytes = layout.block_bytes,
                     .block_stride = stride,
                     .local_only = (layout.flags & NPULINK_CACHE_OFFERS_ONLY) != 0};
  if (layout.contents != nullptr) {
    ASSIGN_OR_RETURN(cache.format, FormatOf(layout.contents,
                                            {tensors.size(), layout.blocks, layout.block_bytes}));
  }
  for (const void* tensor : tensors) {
    ASSIGN_OR_RETURN(cache.regions.emplace_back(), RegionAt(tensor, tensor_bytes));
  }
  return cache;
}

}  // namespace

extern "C" {

npulink_error* npulink_endpoint_open(npulink_session* session,
                                     const npulink_endpoint_options* options,
                                     npulink_endpoint** endpoint) {
  return Serve({session, endpoint}, [&] {
    ASSIGN_OR_RETURN(const auto given, Read(options));
    RETURN_IF_ERROR(CheckFlags(given.flags, NPULINK_ENDPOINT_LAST_PIECE_WINS));
    ASSIGN_OR_RETURN(const std::string name, base::ResolveHostPort(View(given.name)));
    ASSIGN_OR_RETURN(const uint32_t id, session->impl->resources().OpenEndpoint(
                                            {given.device, given.cluster_id, name}));
    const bool last_wins = (given.flags & NPULINK_ENDPOINT_LAST_PIECE_WINS) != 0;
    *endpoint =
        new npulink_endpoint{session->impl, id, last_wins ? ipc::Task::kLastWins : uint8_t{0}};
    return absl::OkStatus();
  });
}

npulink_error* npulink_endpoint_close(npulink_endpoint* endpoint) {
  return Serve({endpoint}, [&] {
    endpoint->closed = true;
    return endpoint->impl->resources().CloseEndpoint(endpoint->id);
  });
}

void npulink_endpoint_release(npulink_endpoint* endpoint) {
  // If the daemon does not answer, the session goes on asking.
  if (endpoint != nullptr && !endpoint->closed)
    npulink_error_free(npulink_endpoint_close(endpoint));
  delete endpoint;
}

npulink_error* npulink_endpoint_rename(npulink_endpoint* endpoint, npulink_text name) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    ASSIGN_OR_RETURN(const std::string numeric, base::ResolveHostPort(View(name)));
    return endpoint->impl->resources().RenameEndpoint(endpoint->id, numeric);
  });
}

npulink_error* npulink_endpoint_register_cache(npulink_endpoint* endpoint, uint64_t id,
                                               const npulink_cache_layout* layout) {
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    ASSIGN_OR_RETURN(const auto given, Read(layout));
    ASSIGN_OR_RETURN(Registration cache, CacheRegistration(endpoint->id, id, given));
    return endpoint->impl->resources().Register(std::move(cache)).status();
  });
}

npulink_error* npulink_endpoint_register_region(npulink_endpoint* endpoint, void* address,
                                                size_t bytes, uint64_t* region) {
  return Serve({endpoint, region}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    ASSIGN_OR_RETURN(const Region memory, RegionAt(address, bytes));
    return Give(endpoint->impl->resources().Register(
                    {.key = {endpoint->id, Registration::Kind::kRegion}, .regions = {memory}}),
                region);
  });
}

npulink_error* npulink_private_register_all_memory(npulink_endpoint* endpoint) {
  // No processor that Linux runs on has more bits in an address.
  constexpr Region kAll{.range = {1, uint64_t{1} << 57}};
  return Serve({endpoint}, [&] {
    RETURN_IF_ERROR(endpoint->CheckOpen());
    return endpoint->impl->resources()
        .Register({.key = {endpoint->id, Registration::Kind::kRegion},
                   .regions = {kAll},
                   .all_memory = true})
        .status();
  });
}

npulink_error* npulink_endpoint_unregister_cache(npulink_endpoint* endpoint, uint64_t id) {
  return Serve({endpoint}, [&] {
    return endpoint->impl->resources().Unregister({endpoint->id, Registration::Kind::kCache, id});
  });
}

npulink_error* npulink_endpoint_unregister_region(npulink_endpoint* endpoint, uint64_t region) {
  return Serve({endpoint}, [&] {
    return endpoint->impl->resources().Unregister(
        {endpoint->id, Registration::Kind::kRegion, region});
  });
}

}  // extern "C"

}  // namespace npulink::internal
