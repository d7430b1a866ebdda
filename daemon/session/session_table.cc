#include "daemon/session/session_table.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "proto/base/status_macros.h"
#include "proto/versions.h"

namespace npulink::daemon {
namespace {

constexpr std::chrono::seconds kAttachTimeout{30};
// This says how long after its start the daemon takes the clients of an earlier one to be on their
// way.
constexpr std::chrono::seconds kTimeToReturn{10};
// Sessions leave these for peers, allocations and operators, and for telling a newcomer why not.
constexpr rlim_t kSpareDescriptors = 64;

absl::Status CheckDescriptorRoom() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // The kernel gives the lowest number that is free.
  const base::UniqueFd probe(eventfd(0, EFD_CLOEXEC));
  if (probe.valid() && probe.get() + kSpareDescriptors < limit.rlim_cur) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("npulinkd is at its limit of ", limit.rlim_cur,
                   " open files; try again when other clients have ended, or raise LimitNOFILE"));
}

}  // namespace

absl::Status SessionTable::Serve(base::UniqueFd descriptor_listener) {
  ASSIGN_OR_RETURN(
      acceptor_,
      driver::Acceptor::Start(context_.control, std::move(descriptor_listener),
                              [this](base::UniqueFd connection) { Greet(std::move(connection)); }));
  return absl::OkStatus();
}

void SessionTable::Close() {
  acceptor_.reset();
  newcomers_.clear();
  by_token_.clear();
  sessions_.clear();
}

void SessionTable::Greet(base::UniqueFd connection) {
  std::optional<ClientSocket> socket = limiter_.Admit(std::move(connection));
  if (!socket) return;
  const uint32_t id = ++last_id_;
  auto descriptor_socket = DescriptorSocket::Open(context_.control, *std::move(socket), limiter_,
                                                  [this, id] { End(id); });
  if (!descriptor_socket.ok()) return Log(Level::kWarning, descriptor_socket.status().message());
  newcomers_[id] = {*std::move(descriptor_socket),
                    context_.control.After(kAttachTimeout, [this, id] { End(id); })};
}

void SessionTable::End(uint32_t id) {
  newcomers_.erase(id);
  const auto entry = sessions_.extract(id);
  if (entry.empty()) return;
  by_token_.erase(entry.mapped().token);
  Log(Level::kInfo, "session ", id, " ended");
}

absl::Status SessionTable::Attach(uid_t caller, const v1::AttachRequest& request) {
  RETURN_IF_ERROR(CheckSameProtocol({"libnpulink", request.release(), request.protocol_version()},
                                    {"npulinkd", Release(), ipc::kClientProtocolVersion}));
  if (acceptor_ == nullptr) return absl::UnavailableError("the daemon is stopping");
  if (by_token_.contains(request.session())) return absl::AlreadyExistsError("already attached");
  acceptor_->AcceptWaiting();
  for (auto& [number, newcomer] : newcomers_) {
    if (newcomer.descriptor_socket->credentials().uid != caller) continue;
    auto descriptors = newcomer.descriptor_socket->Take(request.session());
    if (!descriptors) continue;

    const uint32_t id = number;
    std::unique_ptr<DescriptorSocket> descriptor_socket = std::move(newcomer.descriptor_socket);
    newcomers_.erase(id);
    RETURN_IF_ERROR(CheckDescriptorRoom());
    ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                     Session::Attach(context_, id, request, std::move(descriptor_socket),
                                     *std::move(descriptors), [this, id] { End(id); }));
    Log(Level::kInfo, "session ", id, " is ", session->program(), ", pid ", session->pid(),
        ", user ", caller);
    by_token_[request.session()] = session.get();
    sessions_[id] = {request.session(), std::move(session)};
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckDescriptorRoom());
  return absl::UnavailableError("no descriptors have come for this session");
}

bool SessionTable::Awaits(uint64_t incarnation) const {
  for (const auto& [id, entry] : sessions_) {
    if (entry.session->owner().incarnation == incarnation) return entry.session->returning();
  }
  return context_.control.Now() - started_ < kTimeToReturn;
}

absl::StatusOr<Session*> SessionTable::Find(uid_t caller, uint64_t token) {
  const auto found = by_token_.find(token);
  if (found != by_token_.end() && found->second->owner().uid == caller) return found->second;
  return absl::UnavailableError("the daemon has no such session");
}

}  // namespace npulink::daemon
