#include "daemon/session/session.h"

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/calls/call_server.h"
#include "daemon/link/journal.h"
#include "daemon/process/log.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"
#include "proto/ipc/descriptors.h"

namespace npulink::daemon {
namespace {

using absl::StrCat;

// Each is a mapping, and the kernel gives the whole daemon 65,530 by default.
constexpr size_t kMaxSegments = 16384;
constexpr size_t kMaxEndpoints = 4096;
constexpr size_t kMaxProgramBytes = 255;
constexpr size_t kMaxFormatBytes = 256;

absl::Status NoDescriptors() {
  return absl::ResourceExhaustedError(
      "the descriptors did not arrive; npulinkd may have reached its limit of open files");
}

absl::StatusOr<std::shared_ptr<ipc::SessionRing>> MapRing(int fd) {
  ASSIGN_OR_RETURN(base::Mapping mapping,
                   base::Mapping::OfSealedMemory(fd, sizeof(ipc::SessionRing)));
  const auto owner = std::make_shared<base::Mapping>(std::move(mapping));
  return std::shared_ptr<ipc::SessionRing>(owner,
                                           reinterpret_cast<ipc::SessionRing*>(owner->data()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Attach(
    const Context& context, uint32_t id, const v1::AttachRequest& request,
    std::unique_ptr<DescriptorSocket> descriptor_socket, std::vector<base::UniqueFd> descriptors,
    driver::Callback on_exit) {
  if (descriptors.size() != 2 && descriptors.size() != 3) return NoDescriptors();
  ASSIGN_OR_RETURN(std::shared_ptr<ipc::SessionRing> ring, MapRing(descriptors[0].get()));

  std::unique_ptr<Session> session(new Session(context, std::move(descriptor_socket)));
  Owner& owner = *session->owner_;
  SessionResources& resources = *owner.resources;
  owner.session = resources.id = id;
  owner.uid = resources.user = session->descriptor_socket_->credentials().uid;
  resources.process = session->pid();
  resources.device = context.devices.NewView();
  resources.drain_state = &context.data_plane.drain_state();
  owner.tenant = context.tenants.tenancy().TenantOf(owner.uid);
  owner.account = context.tenants.AccountOf(owner.tenant);
  ASSIGN_OR_RETURN(session->charge_, owner.account->Take(Quota::kSessions));
  owner.incarnation = request.incarnation();
  owner.journal = std::make_shared<LinkJournal>(ring);
  session->returning_ = request.returning();
  owner.has_ended = [self = session.get()] { return self->HasEnded(); };
  if (request.program().size() <= kMaxProgramBytes) session->program_ = request.program();

  session->on_exit_ = std::move(on_exit);
  if (descriptors.size() == 3) {
    session->pidfd_ = std::move(descriptors[2]);
    ASSIGN_OR_RETURN(
        session->pidfd_watch_,
        context.control.WatchFd(session->pidfd_.get(), EPOLLIN, [self = session.get()](uint32_t) {
          std::exchange(self->on_exit_, nullptr)();
        }));
  } else {
    session->locked_ring_ = std::move(descriptors[0]);
    session->WatchLock();
  }
  session->ring_server_ =
      RingServer::Open(context.data_plane.NextLoop(), std::move(descriptors[1]),
                       {std::move(ring), owner.resources, owner.channels,
                        context.peers.self()->path(), &context.data_plane.stats().hand_overs()},
                       owner.account);
  return session;
}

Session::~Session() {
  if (ring_server_ == nullptr) return;
  owner_->journal = nullptr;
  owner_->has_ended = [] { return true; };
  const absl::Status notice = absl::AbortedError("the process at the other end has ended");
  // A client that lives on takes the closing of its socket as a fence.
  const Fence fence =
      AfterEarlier(MakeFence(context_.control, [socket = descriptor_socket_->Detach()] {}));
  for (auto& [id, endpoint] : endpoints_) Dismantle(std::move(endpoint), notice, fence);
  owner_->resources->space.RemoveEndpoint(0, fence);
  for (const auto& [id, segment] : segments_) segment->HoldUntilClosed(fence);
  context_.data_plane.Sweep(owner_->session);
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
    ring_server_->calls().Republish(label.endpoint(), std::move(published));
  }
  size_t links = 0;
  for (const auto& [slot, record] : owner_->journal->Load()) {
    const auto endpoint = endpoints_.find(record.endpoint);
    if (endpoint != endpoints_.end() && context_.resumer.Restore(*endpoint->second, slot, record)) {
      ++links;
    } else {
      owner_->journal->Erase(slot);
    }
  }
  for (const auto& [id, name] : request.names()) {
    const auto endpoint = endpoints_.find(id);
    if (endpoint == endpoints_.end()) continue;
    if (const absl::Status refusal = context_.names.Reclaim(*endpoint->second, name);
        !refusal.ok()) {
      Log(Level::kWarning, "session ", owner_->session, " has lost a name: ", refusal.message());
      (*response.mutable_lost_names())[id] = std::string(refusal.message());
    }
  }
  Log(Level::kInfo, "session ", owner_->session, " is back, with ", links, " links to resume");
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

void Session::WatchLock() {
  constexpr std::chrono::seconds kPeriod{1};
  lock_timer_ = context_.control.After(
      kPeriod, [this] { HasEnded() ? std::exchange(on_exit_, nullptr)() : WatchLock(); });
}

bool Session::HasEnded() const {
  if (locked_ring_.valid() && !ipc::IsLocked(locked_ring_.get())) return true;
  std::array<pollfd, 2> signs = {
      {{pidfd_.get(), POLLIN, 0}, {descriptor_socket_->socket(), POLLRDHUP, 0}}};
  return poll(signs.data(), signs.size(), 0) > 0;
}

void Session::Register(const v1::RegisterRequest& request,
                       absl::AnyInvocable<void(const absl::Status&)> done) {
  if (const absl::Status refusal = CheckSegments(request); !refusal.ok()) return done(refusal);
  const auto is_keyed = [](const v1::Segment& segment) { return !segment.key().empty(); };
  if (std::ranges::none_of(request.segments(), is_keyed)) return done(Complete(request, {}));

  if (imports_wanted_ == nullptr) imports_wanted_ = std::make_shared<bool>();
  auto finish = [this, wanted = std::weak_ptr(imports_wanted_), &request, done = std::move(done),
                 step = AfterEarlier(nullptr)](const Segments& imported,
                                               absl::Status status) mutable {
    if (wanted.expired()) status = absl::CancelledError("the registration was given up");
    if (status.ok()) status = Complete(request, imported);
    for (const auto& [id, segment] : imported) {
      if (!status.ok() && segment != nullptr) segment->HoldUntilClosed(step);
    }
    done(status);
  };
  const Segment::Importer importer{context_.devices, *owner_->account, *owner_->resources};
  owner_->resources->device->Submit(
      {.owner = owner_->session, .on_device = true},
      [&control = context_.control, &request, importer, owner = owner_, is_keyed,
       finish = std::move(finish)](driver::DeviceContext& context) mutable {
        Segments imported;
        const absl::Status status = [&] {
          for (const v1::Segment& wanted : request.segments()) {
            if (!is_keyed(wanted)) continue;
            ASSIGN_OR_RETURN(imported[wanted.id()], Segment::ByKey(importer, wanted, context));
          }
          return absl::OkStatus();
        }();
        control.Post([finish = std::move(finish), owner = std::move(owner),
                      imported = std::move(imported),
                      status]() mutable { finish(imported, status); });
      });
}

absl::Status Session::CheckSegments(const v1::RegisterRequest& request) const {
  std::set<uint64_t> ids;
  for (const v1::Segment& wanted : request.segments()) {
    if (wanted.id() == 0 || segments_.contains(wanted.id()) || !ids.insert(wanted.id()).second) {
      return absl::AlreadyExistsError(StrCat("segment id ", wanted.id(), " is taken"));
    }
  }
  if (segments_.size() + ids.size() <= kMaxSegments) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      StrCat("a process may have ", kMaxSegments, " large allocations; make fewer, larger ones"));
}

absl::Status Session::Complete(const v1::RegisterRequest& request, Segments imported) {
  // Another call may have come while the imports ran.
  RETURN_IF_ERROR(CheckSegments(request));
  for (const v1::Segment& wanted : request.segments()) {
    if (!wanted.key().empty()) continue;
    auto descriptors = descriptor_socket_->Take(wanted.id());
    if (!descriptors || descriptors->size() != 1) return NoDescriptors();
    ASSIGN_OR_RETURN(imported[wanted.id()],
                     Segment::ByDescriptor({context_.devices, *owner_->account, *owner_->resources},
                                           wanted, std::move(descriptors->front())));
  }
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
                      .format = cache.format(),
                      .block_stride = cache.block_stride()});
  }
  RETURN_IF_ERROR(owner_->resources->space.Add(regions, std::move(caches)));
  segments_.merge(imported);
  for (const std::shared_ptr<Region>& region : regions) {
    if (region->endpoint != 0) context_.devices.Prefault(region);
  }
  return absl::OkStatus();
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
  if (found == segments.end() || wanted.length() > found->second->size() ||
      wanted.segment_offset() > found->second->size() - wanted.length()) {
    return absl::OutOfRangeError(StrCat("the ", wanted.length(), " bytes at 0x",
                                        absl::Hex(wanted.address()),
                                        " do not lie within a live allocation"));
  }
  region->segment = {found->second, &found->second->memory()};
  region->data = region->segment->data() + wanted.segment_offset();
  region->opaque = !region->segment->addressable();
  return region;
}

void Session::Release(const v1::ReleaseRequest& request, const Fence& fence) {
  const Fence held = AfterEarlier(fence);
  imports_wanted_ = nullptr;
  std::vector<CacheKey> caches;
  for (const v1::CacheId& cache : request.caches())
    caches.push_back({cache.endpoint(), cache.id()});
  for (const uint64_t id : request.segments()) {
    if (const auto released = segments_.extract(id)) {
      released.mapped()->HoldUntilClosed(held);
    } else {
      // Its descriptor may still be waiting for a Register that failed.
      descriptor_socket_->Take(id);
    }
  }
  owner_->resources->space.Remove(request.regions(), caches, held);
  context_.data_plane.Sweep(owner_->session);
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
  const std::shared_ptr<Endpoint> endpoint(
      new Endpoint{*owner_, request.endpoint(), request.device(), request.cluster_id()},
      [owner = owner_](const Endpoint* closed) { delete closed; });
  RETURN_IF_ERROR(context_.names.Rename(*endpoint, request.name()));
  endpoints_.emplace(endpoint->id, endpoint);
  return absl::OkStatus();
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
  Dismantle(std::move(found->second), absl::AbortedError("the other end has closed its endpoint"),
            held);
  endpoints_.erase(found);
  context_.data_plane.Sweep(owner_->session);
  ring_server_->Sweep();
}

void Session::Dismantle(std::shared_ptr<Endpoint> endpoint, const absl::Status& notice,
                        const Fence& fence) {
  const uint32_t id = endpoint->id;
  context_.names.Release(*endpoint);
  context_.channels.CloseAll(std::move(endpoint), notice, fence);
  owner_->resources->space.RemoveEndpoint(id, fence);
  ring_server_->calls().Forget(id);
}

absl::StatusOr<Endpoint*> Session::FindEndpoint(uint32_t id) {
  const auto found = endpoints_.find(id);
  if (found == endpoints_.end()) return absl::InvalidArgumentError(StrCat("no endpoint ", id));
  return found->second.get();
}

uint64_t Session::shared_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, segment] : segments_) bytes += segment->size();
  return bytes;
}

}  // namespace npulink::daemon
