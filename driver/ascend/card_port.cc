#include "driver/ascend/card_port.h"

#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "proto/base/status_macros.h"

namespace npulink::driver {

void CardPort::Add(std::byte* start, uint64_t size) {
  const base::Lock lock(mutex_);
  memories_[start] = unserved_[start] = size;
  ++memory_version_;
}

void CardPort::Remove(std::byte* start) {
  const base::Lock lock(mutex_);
  memories_.erase(start);
  if (unserved_.erase(start) == 0) StopServing();
  for (const auto& [server, link] : std::exchange(links_, {})) link->Close();
}

void CardPort::StopServing() {
  unserved_ = memories_;
  if (server_ == nullptr) return;
  contexts_->Enter(device_).IgnoreError();
  lane_->hixl.destroy_server(std::exchange(server_, nullptr)).IgnoreError();
}

absl::StatusOr<std::string> CardPort::Grant(absl::Span<const Span> from) {
  const base::Lock lock(mutex_);
  if (Clock::now() < retry_at_) return failure_;
  if (failure_ = Serve(); !failure_.ok()) {
    StopServing();
    retry_at_ = Clock::now() + HixlLink::kPause;
    return failure_;
  }
  std::string grant(reinterpret_cast<const char*>(&header_), sizeof(header_));
  for (const Span& span : from) {
    const CardGrant::Piece piece{reinterpret_cast<uintptr_t>(span.iov_base), span.iov_len};
    grant.append(reinterpret_cast<const char*>(&piece), sizeof(piece));
  }
  return grant;
}

absl::Status CardPort::Serve() {
  if (unserved_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(contexts_->Enter(device_));
  // Another process may hold a port, on the host or on the card.
  constexpr int kAttempts = 8;
  const std::vector<uint16_t>& ports = lane_->options.ports;
  for (int attempt = 1; server_ == nullptr; ++attempt) {
    absl::Status status = Listen(ports.at(absl::Uniform<size_t>(absl::BitGen(), 0, ports.size())));
    if (!status.ok()) StopServing();
    if (!status.ok() && attempt == kAttempts) return status;
  }
  for (const auto& [start, size] : std::exchange(unserved_, {})) {
    const VendorHixl::Memory memory{.address = start, .size = size};
    void* unused = nullptr;
    RETURN_IF_ERROR(lane_->hixl.serve_memory(server_, nullptr, &memory, &unused));
    ++header_.registrations;
  }
  return absl::OkStatus();
}

absl::Status CardPort::Listen(uint16_t port) {
  header_ = {.server = absl::Uniform<uint64_t>(absl::BitGen()), .port = port};
  lane_->options.host_ip.copy(header_.host_ip.data(), header_.host_ip.size() - 1);
  ASSIGN_OR_RETURN(header_.card, lane_->EndpointOf(device_));
  const VendorHixl::Server wanted{&header_.card, header_.host_ip.data(), port};
  const std::string json = absl::StrCat(R"({"comm_resource_config.listen_port": )", port, "}");
  const VendorHixl::Config config{json.c_str()};
  void* server = nullptr;
  RETURN_IF_ERROR(lane_->hixl.create_server(&wanted, &config, &server));
  server_ = server;
  constexpr uint32_t kBacklog = 128;
  return lane_->hixl.listen(server, kBacklog);
}

absl::StatusOr<std::shared_ptr<CardLink>> CardPort::LinkFor(absl::string_view grant) {
  ASSIGN_OR_RETURN(const CardGrant server, CardGrant::Take(grant));
  base::Lock lock(mutex_);
  const auto known = links_.find(server.server);
  if (known != links_.end() && !known->second->IsSpent(server, memory_version_)) {
    RETURN_IF_ERROR(known->second->Check());
    return known->second;
  }
  std::erase_if(links_, [&](const auto& entry) {
    const bool over = entry.first == server.server || entry.second->IsForgotten();
    if (over) entry.second->Close();
    return over;
  });
  const auto link =
      std::make_shared<HixlLink>(*lane_, *contexts_, device_, server, memory_version_);
  links_[server.server] = link;
  Callback connect = [self = shared_from_this(), link, memories = memories_] {
    link->Connect(memories);
  };
  lock.unlock();
  lane_->threads->Submit(reinterpret_cast<uintptr_t>(this), std::move(connect));
  return absl::AbortedError("the cards are being linked");
}

}  // namespace npulink::driver
