// What a client sends on the daemon's sockets can neither stall the daemon nor swell it.

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include <deque>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/harness/loopback.h"
#include "npulink/v1/operator.pb.h"
#include "tests/integration/http2_frames.h"
#include "tests/integration/raw_session.h"
#include "tests/integration/recovery_rig.h"

namespace npulink::test {
namespace {

// Makes TCP sockets whose last close waits for an hour, since nobody reads what they have sent.
class Lingerers {
 public:
  Lingerers() { REQUIRE(listen(listener_.fd.get(), SOMAXCONN) == 0); }

  base::UniqueFd Make() const {
    base::UniqueFd made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const linger hour{1, 3600};
    const int room = 4096;
    REQUIRE(setsockopt(made.get(), SOL_SOCKET, SO_LINGER, &hour, sizeof(hour)) == 0);
    REQUIRE(setsockopt(made.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof(room)) == 0);
    REQUIRE(connect(made.get(), reinterpret_cast<const sockaddr*>(&listener_.address),
                    sizeof(listener_.address)) == 0);
    const std::string bytes(1 << 16, 'x');
    while (send(made.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0 || Drains(made)) {
    }
    return made;
  }

 private:
  static bool Drains(const base::UniqueFd& socket) {
    pollfd wanted{.fd = socket.get(), .events = POLLOUT};
    return poll(&wanted, 1, 50) == 1;
  }

  const harness::BoundSocket listener_ = Unwrap(harness::BoundSocket::On("127.0.0.1"));
};

// Serves one file, and never answers a flush of it that another process asks for.
class StuckFileSystem {
 public:
  // Without FUSE or the privilege, it is not `mounted`.
  StuckFileSystem() : device_(open("/dev/fuse", O_RDWR | O_CLOEXEC)) {
    const std::string options =
        absl::StrCat("fd=", device_.get(), ",rootmode=100000,user_id=0,group_id=0,allow_other");
    mounted_ = device_.valid() && unshare(CLONE_NEWNS) == 0 &&
               mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
               mount("stuck", path_.c_str(), "fuse", 0, options.c_str()) == 0;
    if (mounted_) server_ = std::jthread([this] { Serve(); });
  }
  StuckFileSystem(const StuckFileSystem&) = delete;
  StuckFileSystem& operator=(const StuckFileSystem&) = delete;
  ~StuckFileSystem() {
    if (mounted_) umount2(path_.c_str(), MNT_FORCE | MNT_DETACH);
  }

  bool mounted() const { return mounted_; }
  base::UniqueFd Open() const { return base::UniqueFd(open(path_.c_str(), O_RDONLY | O_CLOEXEC)); }

 private:
  void Serve() const {
    std::vector<char> request(FUSE_MIN_READ_BUFFER);
    while (read(device_.get(), request.data(), request.size()) > 0) {
      fuse_in_header header{};
      std::memcpy(&header, request.data(), sizeof(header));
      const bool own = std::cmp_equal(header.pid, getpid());
      if (header.opcode == FUSE_INIT) {
        Reply(header, fuse_init_out{.major = FUSE_KERNEL_VERSION, .minor = 31, .max_write = 4096});
      } else if (header.opcode == FUSE_OPEN) {
        Reply(header, fuse_open_out{});
      } else if (header.opcode == FUSE_FLUSH && own) {
        Reply(header, '\0', 0);
      }
    }
  }

  template <typename Body>
  void Reply(const fuse_in_header& request, Body body, size_t size = sizeof(Body)) const {
    fuse_out_header header{static_cast<uint32_t>(sizeof(header) + size), 0, request.unique};
    const std::array<iovec, 2> parts = {{{&header, sizeof(header)}, {&body, size}}};
    static_cast<void>(writev(device_.get(), parts.data(), parts.size()) > 0);
  }

  const TempDir folder_;
  const std::string path_ = folder_.Write("file", "");
  const base::UniqueFd device_;
  bool mounted_ = false;
  std::jthread server_;
};

base::UniqueFd ConnectForDescriptors(const Daemon& daemon) {
  return Unwrap(ipc::ConnectUnix(ipc::DescriptorSocketPath(daemon.socket()), SOCK_SEQPACKET));
}

bool HangsUp(const base::UniqueFd& connection) {
  pollfd wanted{.fd = connection.get(), .events = POLLRDHUP};
  return poll(&wanted, 1, static_cast<int>(kPatience.count())) == 1;
}

// It keeps to the connection's flow control, and ignores all else that the daemon says.
class RawCaller {
 public:
  explicit RawCaller(const Daemon& daemon)
      : socket_(Unwrap(ipc::ConnectUnix(daemon.socket(), SOCK_STREAM))) {
    Send(Http2Preface());
  }

  // Both do nothing once the daemon has hung up.
  void Send(absl::string_view bytes) {
    while (!bytes.empty() && Await(POLLIN | POLLOUT)) {
      const ssize_t sent = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
    }
  }
  void SendData(uint32_t stream, const std::string& data) {
    while (window_ < std::ssize(data) && Await(POLLIN)) {
    }
    window_ -= std::ssize(data);
    Send(Http2Frame(kHttp2Data, 0, stream, data));
  }

  bool served() const { return served_; }

 private:
  bool Await(short events) {
    constexpr uint8_t kWindowUpdate = 8;
    pollfd wanted{.fd = socket_.get(), .events = events};
    REQUIRE(poll(&wanted, 1, static_cast<int>(kPatience.count())) == 1);
    std::array<char, 4096> part{};
    const ssize_t size = recv(socket_.get(), part.data(), part.size(), 0);
    served_ = served_ && (size > 0 || (size < 0 && errno == EAGAIN));
    heard_.append(part.data(), std::max<ssize_t>(size, 0));
    while (heard_.size() >= 9 && heard_.size() >= 9 + (NumberAt(0) >> 8)) {
      if (heard_[3] == kWindowUpdate && NumberAt(5) == 0) window_ += NumberAt(9);
      heard_.erase(0, 9 + (NumberAt(0) >> 8));
    }
    return served_;
  }

  uint32_t NumberAt(size_t offset) const {
    uint32_t number = 0;
    std::memcpy(&number, &heard_[offset], sizeof(number));
    return ntohl(number);
  }

  base::UniqueFd socket_;
  std::string heard_;
  int64_t window_ = 65'535;
  bool served_ = true;
};

bool ComesToLog(const Daemon& daemon, const char* text) {
  return Eventually([&] { return absl::StrContains(daemon.Log(), text); });
}

TEST_CASE("A descriptor whose closing waits stalls no thread of the daemon, on either socket") {
  const Pair pair(Lane::kShm);
  const Daemon& daemon = pair.cluster[0];
  const int idle = daemon.resources().descriptors;
  const Lingerers lingerers;
  const bool on_control_socket = GENERATE(false, true);

  // While the daemon is frozen, the test lets go first, so the last close is the daemon's. The
  // later parcels are still unread when it hangs up.
  daemon.Freeze();
  const base::UniqueFd connection = on_control_socket
                                        ? Unwrap(ipc::ConnectUnix(daemon.socket(), SOCK_STREAM))
                                        : ConnectForDescriptors(daemon);
  for (int parcel = 0; parcel < 3; ++parcel) {
    REQUIRE_OK(ipc::SendParcel(connection.get(), 1, {lingerers.Make().get()}));
  }
  daemon.Thaw();

  CHECK(HangsUp(connection));
  CHECK(ComesToLog(daemon, "closed a connection of user"));
  CHECK(daemon.Status().sessions_size() == 2);
  CHECK_OK(Session::Attach(daemon.socket()).status());
  CHECK(Eventually([&] { return daemon.resources().descriptors <= idle; }));
}

TEST_CASE("Files that can never be closed take only a few of the daemon's threads") {
  const Daemon daemon;
  const int idle = ThreadsOf(daemon.pid());
  {
    const StuckFileSystem file_system;
    if (!file_system.mounted())
      SKIP_TEST("mounting a file system of FUSE needs root and /dev/fuse");
    const base::UniqueFd file = file_system.Open();
    REQUIRE(file.valid());
    for (int round = 0; round < 200; ++round) {
      REQUIRE_OK(ipc::SendParcel(ConnectForDescriptors(daemon).get(), 1, {file.get()}));
      REQUIRE(daemon.Status().pid() == daemon.pid());
    }
    CHECK(ThreadsOf(daemon.pid()) > idle + 50);
    CHECK(ThreadsOf(daemon.pid()) < idle + 80);
  }
  CHECK(Eventually([&] { return Session::Attach(daemon.socket()).ok(); }));
}

TEST_CASE("Calls that are begun and never finished take a bounded share of the daemon") {
  Pair pair(Lane::kShm);
  const Daemon& daemon = pair.cluster[0];
  const Buffer from(pair.far, Memory::kPrivate, 4096);
  const Buffer to(pair.near, Memory::kPrivate, 4096);
  // Many calls with no request, or a few with most of a large one.
  const auto [path, frames, most_calls] = GENERATE(table<std::string, int, uint32_t>({
      {kStatusMethod, 0, 40'000},
      {kStatusMethod, 256, 150},
      {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", 0, 40'000},
  }));
  CAPTURE(path, frames);
  const std::string large_request("\0\x0f\0\0\0", 5);
  const std::string piece(16 << 10, '\0');
  const int idle = ThreadsOf(daemon.pid());

  std::deque<RawCaller> connections;
  for (uint32_t calls = 0; calls == 0 || (calls < most_calls && connections.back().served());
       ++calls) {
    const uint32_t stream = 2 * (calls % (frames == 0 ? 1000 : 1)) + 1;
    RawCaller& caller = stream == 1 ? connections.emplace_back(daemon) : connections.back();
    caller.Send(BeginCall(stream, path));
    for (int frame = 0; frame < frames; ++frame) {
      caller.SendData(stream, frame == 0 ? large_request : piece);
    }
  }
  CHECK(ThreadsOf(daemon.pid()) < idle + 100);
  // The daemon refuses most calls of reflection, and so ends them.
  if (path == kStatusMethod) CHECK(ComesToLog(daemon, "the open calls of its tenant hold more"));
  CHECK_OK(pair.Pull(from, to));
  connections.clear();
  CHECK(Eventually([&] { return Session::Attach(daemon.socket()).ok(); }));
}

TEST_CASE("Calls that have ended count for nothing") {
  const Daemon daemon;
  const auto control = Unwrap(internal::Control::Connect(daemon.socket()));
  v1::ProbeRequest request;
  request.set_peer(std::string(8 << 20, 'x'));
  for (int call = 0; call < 80; ++call) {
    v1::ProbeResponse response;
    REQUIRE(control->Call(request, response).code() == absl::StatusCode::kInvalidArgument);
  }
}

}  // namespace
}  // namespace npulink::test
