#include "daemon/session/session.h"

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/desk/desk.h"
#include "daemon/link/journal.h"
#include "daemon/log.h"
#include "proto/ipc/mapping.h"
#include "proto/ipc/status_macros.h"

namespace npulink::daemon {
namespace {

using absl::StrCat;

// Each is a mapping, and the kernel gives the whole daemon 65,530 by default.
constexpr size_t kMaxSegments = 16384;
constexpr size_t kMaxEndpoints = 4096;
constexpr size_t kMaxProgramBytes = 255;
constexpr size_t kMaxFormatBytes = 256;

// Regions and transfers may hold memory after its session has let go, and it counts until they do.
struct ChargedMemory {
  std::shared_ptr<driver::DeviceMemory> memory;
  Charge bytes;
  Charge allocation;
};

absl::Status NoDescriptors() {
  return absl::ResourceExhaustedError(
      "the descriptors did not arrive; npulinkd may have reached its limit of open files");
}

absl::StatusOr<std::shared_ptr<ipc::SessionRing>> MapRing(int fd) {
  ASSIGN_OR_RETURN(ipc::Mapping mapping,
                   ipc::Mapping::OfSealedMemory(fd, sizeof(ipc::SessionRing)));
  const auto owner = std::make_shared<ipc::Mapping>(std::move(mapping));
  return std::shared_ptr<ipc::SessionRing>(owner,
                                           reinterpret_cast<ipc::SessionRing*>(owner->data()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Attach(const Context& context, uint32_t id,
                                                         const v1::AttachRequest& request,
                                                         std::unique_ptr<Inbox> inbox,
                                                         std::vector<ipc::UniqueFd> descriptors,
                                                         driver::Callback on_exit) {
  if (descriptors.size() != 3) return NoDescriptors();
  ASSIGN_OR_RETURN(std::shared_ptr<ipc::SessionRing> ring, MapRing(descriptors[0].get()));

  std::unique_ptr<Session> session(new Session(context, std::move(inbox)));
  Owner& owner = session->owner_;
  owner.session = owner.memory->owner = id;
  ClientMemory& memory = *owner.memory;
  memory.isolated = context.devices.back_end().Isolate();
  memory.device = memory.isolated ? memory.isolated.get() : &context.devices.back_end();
  memory.workers = &context.fabric.workers();
  memory.gate = &context.fabric.gate();
  memory.local_path = context.peers.self()->path().get();
  owner.uid = memory.user = session->inbox_->credentials().uid;
  memory.process = session->pid();
  owner.tenant = context.tenants.tenancy().TenantOf(owner.uid);
  owner.account = context.tenants.AccountOf(owner.tenant);
  ASSIGN_OR_RETURN(session->charge_, owner.account->Take(Quota::kSessions));
  owner.incarnation = request.incarnation();
  owner.journal = std::make_shared<LinkJournal>(ring);
  session->returning_ = request.returning();
  owner.has_ended = [self = session.get()] { return self->HasEnded(); };
  if (request.program().size() <= kMaxProgramBytes) session->program_ = request.program();

  session->pidfd_ = std::move(descriptors[2]);
  ASSIGN_OR_RETURN(
      session->pidfd_watch_,
      context.control.WatchFd(session->pidfd_.get(), EPOLLIN,
                              [exit = std::move(on_exit)](uint32_t) mutable { exit(); }));
  session->ring_server_ = RingServer::Open(context.fabric.NextLoop(), std::move(descriptors[1]),
                                           {.ring = std::move(ring),
                                            .memory = owner.memory,
                                            .conduits = owner.conduits,
                                            .local_path = context.peers.self()->path(),
                                            .workers = &context.fabric.workers()},
                                           owner.account);
  return session;
}

Session::~Session() {
  if (ring_server_ == nullptr) return;
  owner_.journal = nullptr;
  const absl::Status notice = absl::AbortedError("the process at the other end has ended");
  // A client that lives on takes the closing of its socket as a fence.
  const Fence fence = AfterEarlier(MakeFence(context_.control, [socket = inbox_->Detach()] {}));
  for (auto& [id, endpoint] : endpoints_) Dismantle(endpoint, notice, fence);
  owner_.memory->space.RemoveEndpoint(0, fence);
  context_.fabric.Sweep();
  ring_server_->Close(fence);
}

absl::Status Session::Restore(const v1::RestoreRequest& request, v1::RestoreResponse& response) {
  if (!std::exchange(returning_, false)) {
    return absl::FailedPreconditionError("the session has nothing to restore");
  }
  for (const v1::RestoreRequest::Label& label : request.labels()) {
    if (!endpoints_.contains(label.endpoint())) continue;
    v1::Call::Label published;
    published.set_name(label.name());
    published.set_value(label.value());
    published.set_id(label.id());
    owner_.memory->desk->Republish(label.endpoint(), std::move(published));
  }
  size_t links = 0;
  for (const auto& [slot, record] : owner_.journal->Load()) {
    const auto endpoint = endpoints_.find(record.endpoint);
    if (endpoint != endpoints_.end() && context_.resumer.Restore(endpoint->second, slot, record)) {
      ++links;
    } else {
      owner_.journal->Erase(slot);
    }
  }
  for (const auto& [id, name] : request.names()) {
    const auto endpoint = endpoints_.find(id);
    if (endpoint == endpoints_.end()) continue;
    if (const absl::Status refusal = context_.names.Reclaim(endpoint->second, name);
        !refusal.ok()) {
      Log(Level::kWarning, "session ", owner_.session, " has lost a name: ", refusal.message());
      (*response.mutable_lost_names())[id] = std::string(refusal.message());
    }
  }
  Log(Level::kInfo, "session ", owner_.session, " is back, with ", links, " links to resume");
  return absl::OkStatus();
}

Fence Session::AfterEarlier(Fence fence) {
  auto step = std::make_shared<Revocable>();
  step->Revoke(absl::OkStatus(), std::move(fence));
  if (const auto earlier = std::exchange(last_release_, step).lock()) {
    earlier->Revoke(absl::OkStatus(), step);
  }
  return step;
}

bool Session::HasEnded() const {
  std::array<pollfd, 2> signs = {{{pidfd_.get(), POLLIN, 0}, {inbox_->socket(), POLLRDHUP, 0}}};
  return poll(signs.data(), signs.size(), 0) > 0;
}

absl::Status Session::Register(const v1::RegisterRequest& request) {
  ASSIGN_OR_RETURN(Segments imported, Import(request));
  std::vector<std::shared_ptr<Region>> regions;
  for (const v1::Region& wanted : request.regions()) {
    ASSIGN_OR_RETURN(std::shared_ptr<Region> region, MakeRegion(wanted, imported));
    regions.push_back(std::move(region));
  }
  std::vector<Cache> caches;
  for (const v1::Cache& cache : request.caches()) {
    if (cache.format().size() > kMaxFormatBytes) {
      return absl::InvalidArgumentError(
          StrCat("a cache's format may have ", kMaxFormatBytes, " bytes"));
    }
    caches.push_back({.key = {cache.id().endpoint(), cache.id().id()},
                      .tensors = {cache.tensors().begin(), cache.tensors().end()},
                      .blocks = cache.blocks(),
                      .block_bytes = cache.block_bytes(),
                      .format = cache.format()});
  }
  RETURN_IF_ERROR(owner_.memory->space.Add(regions, std::move(caches)));
  segments_.merge(imported);
  for (const std::shared_ptr<Region>& region : regions) {
    if (region->endpoint != 0) context_.devices.Prefault(region);
  }
  return absl::OkStatus();
}

absl::StatusOr<Session::Segments> Session::Import(const v1::RegisterRequest& request) {
  Segments imported;
  for (const v1::Segment& wanted : request.segments()) {
    auto descriptors = inbox_->Take(wanted.id());
    const bool keyed = !wanted.key().empty();
    if (!keyed && (!descriptors || descriptors->size() != 1)) return NoDescriptors();
    if (wanted.id() == 0 || segments_.contains(wanted.id()) || imported.contains(wanted.id())) {
      return absl::AlreadyExistsError(StrCat("segment id ", wanted.id(), " is taken"));
    }
    if (segments_.size() + imported.size() >= kMaxSegments) {
      return absl::ResourceExhaustedError(StrCat("a process may have ", kMaxSegments,
                                                 " large allocations; make fewer, larger ones"));
    }
    const auto held = std::make_shared<ChargedMemory>();
    ASSIGN_OR_RETURN(held->bytes, owner_.account->Take(Quota::kMemory, wanted.size()));
    ASSIGN_OR_RETURN(held->allocation, owner_.account->Take(Quota::kAllocations));
    ASSIGN_OR_RETURN(held->memory,
                     keyed ? context_.devices.ImportByKey(*owner_.memory->device, wanted.device(),
                                                          wanted.key(), wanted.size())
                           : context_.devices.Import(
                                 wanted.device(), std::move(descriptors->front()), wanted.size()));
    imported[wanted.id()] = {{held, held->memory.get()}, wanted.size()};
  }
  return imported;
}

absl::StatusOr<std::shared_ptr<Region>> Session::MakeRegion(const v1::Region& wanted,
                                                            const Segments& imported) {
  if (wanted.endpoint() != 0) RETURN_IF_ERROR(FindEndpoint(wanted.endpoint()).status());
  auto region = std::make_shared<Region>();
  region->id = wanted.id();
  region->endpoint = wanted.endpoint();
  region->address = wanted.address();
  region->length = wanted.length();
  region->local_only = wanted.local_only();
  if (wanted.segment() == 0) return region;

  const Segments& segments = imported.contains(wanted.segment()) ? imported : segments_;
  const auto found = segments.find(wanted.segment());
  if (found == segments.end() || wanted.length() > found->second.size ||
      wanted.segment_offset() > found->second.size - wanted.length()) {
    return absl::OutOfRangeError(StrCat("the ", wanted.length(), " bytes at 0x",
                                        absl::Hex(wanted.address()),
                                        " do not lie within a live allocation"));
  }
  region->segment = found->second.memory;
  region->data = region->segment->data() + wanted.segment_offset();
  region->opaque = !region->segment->addressable();
  return region;
}

void Session::Release(const v1::ReleaseRequest& request, const Fence& fence) {
  std::vector<CacheKey> caches;
  for (const v1::CacheId& cache : request.caches())
    caches.push_back({cache.endpoint(), cache.id()});
  for (const uint64_t id : request.segments()) {
    // Its descriptor may still be waiting for a Register that failed.
    if (segments_.erase(id) == 0) inbox_->Take(id);
  }
  owner_.memory->space.Remove(request.regions(), caches, AfterEarlier(fence));
  context_.fabric.Sweep();
  ring_server_->Sweep();
}

absl::Status Session::OpenEndpoint(const v1::OpenEndpointRequest& request) {
  RETURN_IF_ERROR(context_.devices.Check(request.device()));
  if (request.endpoint() == 0 || endpoints_.contains(request.endpoint())) {
    return absl::AlreadyExistsError(StrCat("endpoint id ", request.endpoint(), " is taken"));
  }
  if (endpoints_.size() >= kMaxEndpoints) {
    return absl::ResourceExhaustedError(StrCat("a process may have ", kMaxEndpoints, " endpoints"));
  }
  const auto entry = endpoints_.emplace(
      request.endpoint(),
      Endpoint{owner_, request.endpoint(), request.device(), request.cluster_id()});
  absl::Status named = context_.names.Rename(entry.first->second, request.name());
  if (!named.ok()) endpoints_.erase(entry.first);
  return named;
}

absl::Status Session::Listen(const v1::ListenRequest& request) {
  ASSIGN_OR_RETURN(Endpoint * endpoint, FindEndpoint(request.endpoint()));
  if (request.only_if_unlinked() && !endpoint->links.empty()) {
    return absl::FailedPreconditionError(StrCat("there is still a link to cluster ",
                                                endpoint->links.begin()->first, "; unlink first"));
  }
  return context_.names.Rename(*endpoint, request.name());
}

void Session::CloseEndpoint(uint32_t id, const Fence& fence) {
  const Fence held = AfterEarlier(fence);
  const auto found = endpoints_.find(id);
  if (found == endpoints_.end()) return;
  Dismantle(found->second, absl::AbortedError("the other end has closed its endpoint"), held);
  endpoints_.erase(found);
  context_.fabric.Sweep();
  ring_server_->Sweep();
}

void Session::Dismantle(Endpoint& endpoint, const absl::Status& notice, const Fence& fence) {
  context_.names.Release(endpoint);
  context_.channels.CloseAll(endpoint, notice, fence);
  owner_.memory->space.RemoveEndpoint(endpoint.id, fence);
  owner_.memory->desk->Forget(endpoint.id);
}

absl::StatusOr<Endpoint*> Session::FindEndpoint(uint32_t id) {
  const auto found = endpoints_.find(id);
  if (found == endpoints_.end()) return absl::InvalidArgumentError(StrCat("no endpoint ", id));
  return &found->second;
}

uint64_t Session::shared_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, segment] : segments_) bytes += segment.size;
  return bytes;
}

}  // namespace npulink::daemon
