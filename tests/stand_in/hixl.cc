// A stand-in for the C API of the vendor's HIXL library.
//
// A server's host port is a real one, at which each caller gets the list of the server's memory.
// The caller's card then reads that through /proc. A card's address is only a name.

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <thread>

#include "hcomm/hcomm_res_defs.h"
#include "tests/stand_in/books.h"

namespace npulink::stand_in {
namespace {

using base::UniqueFd;

constexpr int kBadParameter = 103900;
constexpr int kFailed = 503900;
enum Progress { kWaiting, kCompleted, kRequestFailed = 3 };

struct ServerDesc {
  const EndpointDesc* endpoints;
  const char* ip;
  uint32_t port;
  uint32_t endpoint_count;
};
struct ClientDesc {
  const EndpointDesc* local;
  const EndpointDesc* remote;
  const char* ip;
  uint32_t port;
};
struct Piece {
  std::byte* remote;
  std::byte* local;
  uint64_t size;
};

// Registered memory is kept by address, extent by extent.
using Registered = std::map<std::byte*, Extent>;

struct End {
  int Register(const CommMem& memory) {
    const Place place(memory.addr, memory.size);
    if (memory.type != COMM_MEM_TYPE_DEVICE || place.block == nullptr || !place.whole ||
        place.block->device != CurrentDevice()) {
      return Broken(kBadParameter, "the card's own memory is registered");
    }
    if (place.block->imported() &&
        (endpoint.protocol != COMM_PROTOCOL_ROCE || Setting("HIXL") == "refuse"))
      return kFailed;
    auto* next = static_cast<std::byte*>(memory.addr);
    for (const Extent& extent : place.extents)
      registered[std::exchange(next, next + extent.size)] = extent;
    return 0;
  }

  int CheckMapped() const {
    const auto is_mapped = [](const auto& entry) { return Place(entry.first, 1).block != nullptr; };
    return std::ranges::all_of(registered, is_mapped)
               ? 0
               : Broken(kFailed, "memory stays for as long as it is registered");
  }

  EndpointDesc endpoint;
  sockaddr_in host;
  Registered registered = {};
  UniqueFd socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

struct Server : End {
  UniqueFd card_port{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::vector<UniqueFd> links = {};
  std::thread acceptor = {};
};

struct Request {
  std::vector<Piece> pieces;
  bool queried = false;
};

struct Client : End {
  EndpointDesc remote;
  // Both lists are as they were when it connected.
  Registered own = {};
  Registered theirs = {};
  bool connected = false;
  bool failed = false;
  std::map<uintptr_t, Request> requests = {};
  uintptr_t last_request = 0;
};

// A server begins its answer with this, and goes on with a Listed for each extent.
struct Greeting {
  int process;
  uint32_t card;
  size_t count;
};
struct Listed {
  std::byte* address;
  int fd;
  int key_fd;
  uint64_t offset;
  uint64_t size;
};

sockaddr_in HostOf(const char* ip, uint32_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(ip)}};
}

int CheckEndpoint(const EndpointDesc& endpoint) {
  if (endpoint.loc.locType != ENDPOINT_LOC_TYPE_DEVICE ||
      std::cmp_not_equal(endpoint.loc.device.devPhyId, CurrentDevice())) {
    return Broken(kBadParameter, "an endpoint is on the current card");
  }
  // An Atlas 350 has no RoCE for this, and an A2 or A3 has none before CANN 9.1.
  return Setting("SOC") == "Ascend950PR_9579" || (!Is950() && IsBefore910()) ? kFailed : 0;
}

bool IsUp(const UniqueFd& link) {
  pollfd sign{link.get(), POLLRDHUP, 0};
  return poll(&sign, 1, 0) == 0;
}

void Accept(Server& server) {
  while (true) {
    UniqueFd link(accept4(server.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!link.valid()) return;
    const std::lock_guard lock(TheState().mutex);
    const Greeting greeting{getpid(), server.endpoint.commAddr.id, server.registered.size()};
    send(link.get(), &greeting, sizeof(greeting), MSG_NOSIGNAL);
    for (const auto& [address, one] : server.registered) {
      const Listed listed{address, one.file->get(), one.key != nullptr ? one.key->get() : -1,
                          one.offset, one.size};
      send(link.get(), &listed, sizeof(listed), MSG_NOSIGNAL);
    }
    server.links.push_back(std::move(link));
  }
}

// The result is empty unless all of it is registered.
Extents Within(const Registered& registered, std::byte* start, uint64_t size) {
  Extents extents;
  while (size > 0) {
    const auto above = registered.upper_bound(start);
    if (above == registered.begin()) return {};
    Extent extent = std::prev(above)->second;
    const uint64_t within = start - std::prev(above)->first;
    if (within >= extent.size) return {};
    extent.offset += within;
    extent.size = std::min(size, extent.size - within);
    start += extent.size;
    size -= extent.size;
    extents.push_back(extent);
  }
  return extents;
}

// A source whose owner has died gives rubbish, and no error.
bool Land(const Client& client, const Request& request) {
  return Setting("HIXL") == "silent" ||
         std::ranges::all_of(request.pieces, [&](const Piece& piece) {
           std::vector bytes(piece.size, std::byte{0xdd});
           Load(Within(client.theirs, piece.remote, piece.size), bytes.data());
           return Store(bytes.data(), Within(client.own, piece.local, piece.size));
         });
}

}  // namespace

extern "C" {

#ifdef STAND_IN_HAS_900
int HixlCSServerCreate(const ServerDesc* wanted, const char* const* config, Server** made) {
  return InContext([&] {
    if (const int code = CheckEndpoint(*wanted->endpoints)) return code;
    auto server =
        std::make_unique<Server>(Server{{*wanted->endpoints, HostOf(wanted->ip, wanted->port)}});
    const char* const setting =
        *config != nullptr ? std::strstr(*config, "listen_port\":") : nullptr;
    const auto port =
        setting != nullptr ? std::strtoul(std::strchr(setting, ':') + 1, nullptr, 10) : 16666;
    sockaddr_un name{AF_UNIX};
    ("stand-in card " + std::to_string(CurrentDevice()) + " " + std::to_string(port))
        .copy(name.sun_path + 1, sizeof(name.sun_path) - 1);
    if (bind(server->card_port.get(), reinterpret_cast<sockaddr*>(&name), sizeof(name)) != 0)
      return kFailed;
    *made = server.release();
    return 0;
  });
}
#endif

int HixlCSServerRegMem(Server* server, const char* /*tag*/, const CommMem* memory, void** handle) {
  *handle = memory->addr;
  return InContext([&] { return server->Register(*memory); });
}

int HixlCSServerUnregMem(Server* server, void* handle) {
  return InContext([&] {
    server->registered.erase(static_cast<std::byte*>(handle));
    return std::ranges::any_of(server->links, IsUp)
               ? Broken(kFailed, "no peer is linked when memory is unregistered")
               : 0;
  });
}

int HixlCSServerListen(Server* server, uint32_t backlog) {
  return InContext([&] {
    const int fd = server->socket.get();
    if (bind(fd, reinterpret_cast<sockaddr*>(&server->host), sizeof(server->host)) != 0 ||
        listen(fd, static_cast<int>(backlog)) != 0)
      return kFailed;
    server->acceptor = std::thread(Accept, std::ref(*server));
    return 0;
  });
}

int HixlCSServerDestroy(Server* server) {
  const std::unique_ptr<Server> owned(server);
  shutdown(server->socket.get(), SHUT_RDWR);
  if (server->acceptor.joinable()) server->acceptor.join();
  return InContext([&] { return server->CheckMapped(); });
}

int HixlCSClientCreate(const ClientDesc* wanted, const void* /*config*/, Client** made) {
  return InContext([&] {
    if (const int code = CheckEndpoint(*wanted->local)) return code;
    *made = new Client{{*wanted->local, HostOf(wanted->ip, wanted->port)}, *wanted->remote};
    return 0;
  });
}

int HixlCSClientRegMem(Client* client, const char* /*tag*/, const CommMem* memory, void** handle) {
  *handle = memory->addr;
  return InContext([&] { return client->Register(*memory); });
}

int HixlCSClientConnect(Client* client, uint32_t timeout_ms) {
  const int fd = client->socket.get();
  const timeval patience{timeout_ms / 1000 + 1, 0};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  const auto take = [fd](auto& record) {
    return recv(fd, &record, sizeof(record), MSG_WAITALL) == sizeof(record);
  };
  Greeting greeting{};
  if (connect(fd, reinterpret_cast<sockaddr*>(&client->host), sizeof(client->host)) != 0 ||
      !take(greeting) || greeting.card != client->remote.commAddr.id)
    return kFailed;
  for (Listed one{}; greeting.count > 0; --greeting.count) {
    if (!take(one)) return kFailed;
    const Extent extent{OpenFileOf(greeting.process, one.fd), one.offset, one.size,
                        OpenFileOf(greeting.process, one.key_fd)};
    if (extent.file == nullptr) return kFailed;
    client->theirs[one.address] = extent;
  }
  return InContext([&] {
    client->own = client->registered;
    client->connected = true;
    return 0;
  });
}

int HixlCSClientBatchGetAsync(Client* client, uint32_t count, const Piece* pieces,
                              uintptr_t* request) {
  return InContext([&] {
    const auto is_known = [&](const Piece& piece) {
      return !Within(client->own, piece.local, piece.size).empty() &&
             !Within(client->theirs, piece.remote, piece.size).empty();
    };
    if (!client->connected || !std::all_of(pieces, pieces + count, is_known))
      return Broken(kBadParameter, "a read takes memory that was registered before connecting");
    if (client->failed) return kFailed;
    client->requests[*request = ++client->last_request] = {{pieces, pieces + count}};
    return 0;
  });
}

int HixlCSClientQueryCompleteStatus(Client* client, uintptr_t request, int* progress) {
  return InContext([&] {
    const auto found = client->requests.find(request);
    if (found == client->requests.end())
      return Broken(kBadParameter, "a final status is read once");
    *progress = kWaiting;
    if (!std::exchange(found->second.queried, true) || !IsUp(client->socket) ||
        Setting("HIXL") == "hang")
      return 0;
    client->failed = client->failed || !Land(*client, found->second);
    *progress = client->failed ? kRequestFailed : kCompleted;
    client->requests.erase(found);
    return 0;
  });
}

int HixlCSClientDestroy(Client* client) {
  const std::unique_ptr<Client> owned(client);
  return InContext([&] {
    for (const auto& [id, request] : client->requests) Land(*client, request);
    return client->CheckMapped();
  });
}

}  // extern "C"

}  // namespace npulink::stand_in
