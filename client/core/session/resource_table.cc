#include "client/core/session/resource_table.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/core/memory/address_set.h"
#include "client/core/memory/pages.h"
#include "npulink/v1/session.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::internal {
namespace {

Deadline ControlDeadline() { return Clock::now() + kControlTimeout; }

// Tensors that share a page are exported as one, so that no page counts twice.
void JoinSharedPages(std::vector<std::optional<driver::DeviceRange>>& ranges) {
  std::vector<driver::DeviceRange*> sorted;
  for (auto& range : ranges) {
    if (range) sorted.push_back(&*range);
  }
  std::ranges::sort(sorted, {}, &driver::DeviceRange::address);
  for (auto first = sorted.begin(), next = first; first != sorted.end(); first = next) {
    driver::DeviceRange joined = **first;
    for (++next; next != sorted.end() && (*next)->address - joined.address < joined.length;
         ++next) {
      joined.length = std::max(joined.length, (*next)->address + (*next)->length - joined.address);
    }
    std::for_each(first, next, [&](driver::DeviceRange* range) { *range = joined; });
  }
}

template <typename T>
void DropFirst(size_t count, std::vector<T>& list) {
  list.erase(list.begin(), list.begin() + static_cast<ptrdiff_t>(count));
}

}  // namespace

absl::Status EndpointClosed() { return absl::FailedPreconditionError("the endpoint is closed"); }

ResourceTable::ResourceTable(const SessionConnection& connection, RegionTable& regions,
                             StagingServer& staging, std::function<void()> on_unanswered,
                             std::function<void(uint32_t)> on_closed)
    : connection_(connection),
      regions_(regions),
      staging_(staging),
      on_unanswered_(std::move(on_unanswered)),
      on_closed_(std::move(on_closed)) {}

absl::StatusOr<void*> ResourceTable::Allocate(int device, size_t bytes) {
  const Deadline deadline = ControlDeadline();
  ASSIGN_OR_RETURN(Turn turn, AwaitTurn(deadline));
  Heap::Allocation allocation;
  {
    const base::Lock lock(mutex_);
    ASSIGN_OR_RETURN(allocation, heap_.Allocate(device, bytes, regions_.NewRegionId()));
  }

  absl::Status status;
  v1::RegisterRequest request;
  Describe(allocation.region, 0, *request.add_regions());
  if (const Heap::Segment* segment = allocation.new_segment) {
    const driver::SharedMemory& memory = *segment->memory;
    Describe(segment->id, memory, *request.add_segments());
    if (memory.memfd.valid())
      status = connection_.daemon()->SendSegment(segment->id, memory.memfd.get());
  }
  v1::RegisterResponse response;
  if (status.ok()) status = connection_.daemon()->Call(request, response, TimeLeft(deadline));
  if (status.ok()) return reinterpret_cast<void*>(allocation.region.range.address);
  RetireAllocation(allocation.region.range.address).IgnoreError();
  RollBack(std::move(turn), deadline);
  return status;
}

absl::Status ResourceTable::Free(void* address) {
  RETURN_IF_ERROR(RetireAllocation(reinterpret_cast<uintptr_t>(address)));
  return CleanUp();
}

absl::StatusOr<uint64_t> ResourceTable::AllocationOf(Range range) {
  const base::Lock lock(mutex_);
  ASSIGN_OR_RETURN(const Region located, heap_.Locate(range));
  return located.id;
}

std::optional<int> ResourceTable::DeviceHolding(uint64_t address) {
  const base::Lock lock(mutex_);
  return heap_.DeviceHolding(address);
}

void ResourceTable::FreeOpaque() {
  base::Lock lock(mutex_);
  const std::vector<uint64_t> addresses = heap_.OpaqueAllocations();
  lock.unlock();
  for (const uint64_t address : addresses) RetireAllocation(address).IgnoreError();
  if (!addresses.empty()) CleanUp().IgnoreError();
}

absl::StatusOr<uint32_t> ResourceTable::OpenEndpoint(const EndpointOptions& options) {
  ASSIGN_OR_RETURN(const int device, connection_.devices().NodeId(options.device));
  const Deadline deadline = ControlDeadline();
  ASSIGN_OR_RETURN(Turn turn, AwaitTurn(deadline));
  v1::OpenEndpointRequest request;
  {
    const base::Lock lock(mutex_);
    request.set_endpoint(++newest_endpoint_);
    endpoints_.emplace(request.endpoint(), options);
  }
  request.set_device(device);
  request.set_cluster_id(options.cluster_id);
  request.set_name(base::Printable(options.name));
  v1::OpenEndpointResponse response;
  absl::Status status = connection_.daemon()->Call(request, response, TimeLeft(deadline));
  if (status.ok()) return request.endpoint();
  RetireEndpoint(request.endpoint());
  RollBack(std::move(turn), deadline);
  return status;
}

absl::Status ResourceTable::RenameEndpoint(uint32_t endpoint, const std::string& name) {
  const Deadline deadline = ControlDeadline();
  ASSIGN_OR_RETURN(const Turn turn, AwaitTurn(deadline));
  v1::ListenRequest request;
  request.set_endpoint(endpoint);
  request.set_name(base::Printable(name));
  request.set_only_if_unlinked(true);
  v1::ListenResponse response;
  RETURN_IF_ERROR(connection_.daemon()->Call(request, response, TimeLeft(deadline)));
  const base::Lock lock(mutex_);
  const auto renamed = endpoints_.find(endpoint);
  if (renamed == endpoints_.end()) return EndpointClosed();
  renamed->second.name = name;
  lost_names_.erase(endpoint);
  return absl::OkStatus();
}

absl::Status ResourceTable::CloseEndpoint(uint32_t endpoint) {
  RetireEndpoint(endpoint);
  return CleanUp();
}

void ResourceTable::NoteLostNames(const LostNames& lost) {
  const base::Lock lock(mutex_);
  lost_names_ = lost;
}

absl::Status ResourceTable::TakeLostName(uint32_t endpoint) {
  const base::Lock lock(mutex_);
  const auto lost = lost_names_.extract(endpoint);
  if (lost.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "another process took this endpoint's name while npulinkd restarted, and gets its new links "
      "until it lets go; the links that there were go on, and this call may be repeated (",
      lost.mapped(), ")"));
}

absl::StatusOr<uint64_t> ResourceTable::Register(Registration registration) {
  // Large memory takes a while to prepare, which is neither to hold up others nor to count against
  // the daemon.
  {
    const base::Lock lock(mutex_);
    RETURN_IF_ERROR(Locate(registration));
  }
  ASSIGN_OR_RETURN(const Foreign foreign,
                   registration.all_memory ? Foreign(1) : FindForeign(registration));
  RETURN_IF_ERROR(registration.all_memory ? staging_.Start() : PreparePages(registration, foreign));

  const Deadline deadline = ControlDeadline();
  ASSIGN_OR_RETURN(Turn turn, AwaitTurn(deadline));
  Registration::Key& key = registration.key;
  std::vector<ExportTable::Segment> exported;
  absl::Status status;
  {
    const base::Lock lock(mutex_);
    // Again, since another thread may have closed the endpoint or freed the memory meanwhile.
    if (!endpoints_.contains(key.endpoint)) return EndpointClosed();
    RETURN_IF_ERROR(Locate(registration));
    for (Region& region : registration.regions) region.id = regions_.NewRegionId();
    if (key.kind == Registration::Kind::kRegion) key.id = registration.regions.front().id;
    status = Export(foreign, registration, exported);
    // Before the daemon knows of it, as a peer may then ask for it at once.
    if (status.ok() && !regions_.Add(registration)) {
      status = absl::AlreadyExistsError(
          absl::StrCat("cache ", key.id, " is registered already; unregister it first"));
    }
    if (!status.ok()) {
      for (const Region& region : registration.regions) exports_.Drop(region.segment);
      return status;
    }
  }

  v1::RegisterRequest request;
  Describe(registration, request);
  for (const ExportTable::Segment& segment : exported) {
    Describe(segment.id, *segment.memory, *request.add_segments());
  }
  v1::RegisterResponse response;
  status = connection_.daemon()->Call(request, response, TimeLeft(deadline));
  if (status.ok()) return key.id;
  {
    const base::Lock lock(mutex_);
    Retire(regions_.Remove(key));
  }
  RollBack(std::move(turn), deadline);
  return status;
}

absl::Status ResourceTable::Unregister(const Registration::Key& key) {
  {
    const base::Lock lock(mutex_);
    Retire(regions_.Remove(key));
  }
  return CleanUp();
}

absl::Status ResourceTable::CleanUp() {
  return connection_.daemon()->cleanup_budget().Bound(
      kControlTimeout, [this](Deadline deadline) { return Settle(deadline); });
}

absl::Status ResourceTable::Settle(Deadline deadline) {
  // A daemon that has ended needs no time.
  const bool has_time = Clock::now() < deadline || connection_.daemon()->HasEnded();
  const absl::StatusOr<Turn> turn = has_time ? TakeTurn(deadline) : EarlierCallUnanswered();
  if (turn.ok()) return absl::OkStatus();

  const base::Lock lock(mutex_);
  if (retired_.size() == 0) return absl::OkStatus();
  regions_.MarkUnfenced(RegionTable::kUnansweredRelease, std::exchange(unmarked_, {}));
  on_unanswered_();
  return absl::DataLossError(
      absl::StrCat("the memory is unfenced, and is released once the daemon answers or has ended: ",
                   turn.status().message()));
}

absl::Status ResourceTable::WhileUnchanged(
    absl::FunctionRef<absl::Status(SessionRecord)> function) {
  ASSIGN_OR_RETURN(const Turn turn, TakeTurn(ControlDeadline()));
  SessionRecord record;
  {
    const base::Lock lock(mutex_);
    heap_.Record(record);
    exports_.Record(record);
    record.endpoints = endpoints_;
    record.registrations = regions_.All();
  }
  return function(std::move(record));
}

absl::StatusOr<ResourceTable::Turn> ResourceTable::AwaitTurn(Deadline deadline) {
  // This wait must not hold the turn, which bringing the daemon back needs.
  RETURN_IF_ERROR(connection_.AwaitDaemon(deadline).status());
  return TakeTurn(deadline);
}

absl::StatusOr<ResourceTable::Turn> ResourceTable::TakeTurn(Deadline deadline) {
  // The wait goes by the system clock, because ThreadSanitizer does not see a lock taken by the
  // steady one.
  Turn turn(turn_, std::chrono::system_clock::now() + TimeLeft(deadline));
  if (!turn.owns_lock()) return EarlierCallUnanswered();
  RETURN_IF_ERROR(ReleaseRetired(deadline));
  return turn;
}

absl::Status ResourceTable::ReleaseRetired(Deadline deadline) {
  base::Lock lock(mutex_);
  if (retired_.size() == 0) return absl::OkStatus();
  const Retired batch = retired_;
  lock.unlock();
  if (absl::Status status = Release(batch, deadline);
      !status.ok() && !connection_.daemon()->HasEnded()) {
    return status;
  }

  for (const uint32_t endpoint : batch.endpoints) on_closed_(endpoint);
  lock.lock();
  for (const Heap::Retired& allocation : batch.allocations) heap_.Reclaim(allocation.region);
  DropFirst(batch.allocations.size(), retired_.allocations);
  DropFirst(batch.registrations.size(), retired_.registrations);
  DropFirst(batch.exports.size(), retired_.exports);
  DropFirst(batch.endpoints.size(), retired_.endpoints);
  if (retired_.size() == 0) {
    unmarked_.clear();
    regions_.MarkFenced(RegionTable::kUnansweredRelease);
  }
  return absl::OkStatus();
}

absl::Status ResourceTable::Release(const Retired& retired, Deadline deadline) const {
  for (const uint32_t endpoint : retired.endpoints) {
    v1::CloseEndpointRequest request;
    request.set_endpoint(endpoint);
    v1::CloseEndpointResponse response;
    RETURN_IF_ERROR(connection_.daemon()->Call(request, response, TimeLeft(deadline)));
  }

  v1::ReleaseRequest request;
  for (const Registration& registration : retired.registrations) {
    const Registration::Key& key = registration.key;
    if (std::count(retired.endpoints.begin(), retired.endpoints.end(), key.endpoint) != 0) continue;
    if (key.kind == Registration::Kind::kCache) Describe(key, *request.add_caches());
    for (const Region& region : registration.regions) request.add_regions(region.id);
  }
  for (const auto& [region, last_in_segment] : retired.allocations) {
    request.add_regions(region.id);
    if (last_in_segment) request.add_segments(region.segment);
  }
  for (const ExportTable::Segment& segment : retired.exports) request.add_segments(segment.id);
  if (request.regions().empty() && request.segments().empty()) return absl::OkStatus();
  v1::ReleaseResponse response;
  return connection_.daemon()->Call(request, response, TimeLeft(deadline));
}

void ResourceTable::RollBack(Turn turn, Deadline deadline) {
  turn.unlock();
  // If this fails too, it is tried again later.
  Settle(deadline).IgnoreError();
}

absl::Status ResourceTable::RetireAllocation(uint64_t address) {
  const base::Lock lock(mutex_);
  ASSIGN_OR_RETURN(const Heap::Retired allocation, heap_.Retire(address));
  const AddressSet freed({allocation.region.range});
  Retire(regions_.RemoveIf([&](const Registration& registration) {
    return std::any_of(registration.regions.begin(), registration.regions.end(),
                       [&](const Region& region) { return freed.Overlaps(region.range); });
  }));
  retired_.allocations.push_back(allocation);
  unmarked_.push_back(allocation.region.range);
  return absl::OkStatus();
}

void ResourceTable::RetireEndpoint(uint32_t endpoint) {
  const base::Lock lock(mutex_);
  if (endpoints_.erase(endpoint) == 0) return;
  lost_names_.erase(endpoint);
  Retire(regions_.RemoveIf(
      [&](const Registration& registration) { return registration.key.endpoint == endpoint; }));
  retired_.endpoints.push_back(endpoint);
}

void ResourceTable::Retire(std::vector<Registration> registrations) {
  for (const Registration& registration : registrations) {
    for (const Region& region : registration.regions) {
      unmarked_.push_back(region.range);
      if (auto last = exports_.Drop(region.segment)) {
        retired_.exports.push_back({region.segment, std::move(last)});
      }
    }
  }
  std::move(registrations.begin(), registrations.end(), std::back_inserter(retired_.registrations));
}

absl::Status ResourceTable::Locate(Registration& registration) const {
  for (Region& region : registration.regions) {
    ASSIGN_OR_RETURN(const Region located, heap_.Locate(region.range));
    if (region.segment != 0 && region.segment != located.segment) {
      return absl::InvalidArgumentError("the memory was freed while it was being registered");
    }
    region = located;
  }
  return absl::OkStatus();
}

absl::StatusOr<ResourceTable::Foreign> ResourceTable::FindForeign(
    const Registration& registration) {
  base::Lock lock(mutex_);
  const auto endpoint = endpoints_.find(registration.key.endpoint);
  if (endpoint == endpoints_.end()) return EndpointClosed();
  const int device = endpoint->second.device;
  lock.unlock();
  ASSIGN_OR_RETURN(const int node_id, connection_.devices().NodeId(device));
  Foreign foreign(registration.regions.size());
  for (size_t i = 0; i < foreign.size(); ++i) {
    const Region& region = registration.regions[i];
    if (region.segment != 0) continue;
    ASSIGN_OR_RETURN(foreign[i], connection_.exporter().Find(
                                     {node_id, region.range.address, region.range.length}));
  }
  JoinSharedPages(foreign);
  return foreign;
}

absl::Status ResourceTable::Export(const Foreign& foreign, Registration& registration,
                                   std::vector<ExportTable::Segment>& added) {
  for (size_t i = 0; i < foreign.size(); ++i) {
    const std::optional<driver::DeviceRange>& memory = foreign[i];
    if (!memory) continue;
    ASSIGN_OR_RETURN(const ExportTable::Segment segment, exports_.Hold(*memory));
    if (segment.regions == 1) added.push_back(segment);
    Region& region = registration.regions[i];
    region.segment = segment.id;
    region.segment_offset = region.range.address - segment.memory->address;
    region.opaque = true;
  }
  return absl::OkStatus();
}

absl::Status ResourceTable::PreparePages(const Registration& registration, const Foreign& foreign) {
  for (size_t i = 0; i < foreign.size(); ++i) {
    const Region& region = registration.regions[i];
    if (region.opaque || foreign[i]) continue;
    if (region.segment != 0) {
      PrepareSharedPages(region.range);
    } else {
      RETURN_IF_ERROR(PreparePrivatePages(region.range));
      RETURN_IF_ERROR(staging_.Start());
    }
  }
  return absl::OkStatus();
}

}  // namespace npulink::internal
