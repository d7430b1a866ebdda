// Real loops, workers and lanes between two data planes in one process, while memory and channels
// are taken away under the transfers. It is what ThreadSanitizer watches.

#include <sys/eventfd.h>

#include <future>
#include <random>
#include <thread>

#include "daemon/ring/ring_server.h"
#include "daemon/tenant/tenants.h"
#include "daemon/transfer/threaded_data_plane.h"
#include "tests/support/bare_client.h"
#include "tests/support/directory.h"
#include "tests/support/eventually.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

constexpr uint64_t kPoolBytes = 1 << 20;
constexpr uint32_t kOnlyEndpoint = 1;

// A daemon with one session, whose source region lies at address 0 and destination after it.
class Node {
 public:
  explicit Node(uint8_t value) {
    std::memset(source_->data(), value, kPoolBytes);
    control_->Await([&] {
      data_plane_ = daemon::ThreadedDataPlane::Start(*control_, *device_, directory_, {2}).value();
      memory_->device = device_;
      path_ = data_plane_->AddPath();
      data_plane_->NextLoop();
      const int doorbell = eventfd(0, EFD_CLOEXEC);
      doorbell_.reset(dup(doorbell));
      server_ = daemon::RingServer::Open(
          data_plane_->NextLoop(), base::UniqueFd(doorbell), {ring_, memory_, accesses_, path_},
          std::make_shared<daemon::Account>("0", daemon::Tenancy().defaults));
    });
    Register();
  }

  ~Node() {
    control_->Await([&] {
      path_->Expel(1);
      path_->Close(absl::UnavailableError("the end"));
      server_->Close(nullptr);
    });
    control_->Stop();
    data_plane_->Stop();
    while (data_plane_->RunPosted() || control_->RunPosted()) {
    }
  }

  // With itself, over shm.
  void Connect(Node& other, bool dials) {
    control_->Await([&] {
      data_plane_->Prepare("tcp", "127.0.0.1").IgnoreError();
      // The second rail runs on the other loop.
      const auto rail = [] {
        return daemon::DataPlane::Rail{"127.0.0.1", "127.0.0.1",
                                       std::make_shared<driver::RailReport>([](const auto&) {})};
      };
      path_->Open(&other == this
                      ? data_plane_->LocalLane(*path_)
                      : data_plane_->RemoteLane(*path_, "tcp", dials, {rail(), rail()}, kPatience),
                  dials, daemon::LaneStats(data_plane_->stats(), "peer", "any"),
                  {[this, to = other.path_](std::string text) {
                     // Later ones tell of the other node's end.
                     if (++descriptions_ <= 3) to->Connect(std::move(text));
                   },
                   [this] { up = true; }, [](const absl::Status&) {}});
      const auto access = std::make_shared<daemon::ChannelAccess>();
      access->endpoint = kOnlyEndpoint;
      access->channel = access->remote_channel = 1;
      access->path = path_;
      access->session = memory_;
      accesses_->Set(1, access);
      accesses_->File({kOnlyEndpoint, 1}, 1);
      path_->Admit(access);
    });
  }

  void Register() {
    control_->Await([&] {
      regions_ = {regions_[1] + 1, regions_[1] + 2};
      memory_->space
          .Add({RegionOf(source_, regions_[0], kOnlyEndpoint, 0),
                RegionOf(destination_, regions_[1], kOnlyEndpoint, kPoolBytes)},
               {})
          .IgnoreError();
    });
  }

  // Once fenced, writes to all of the memory, which ThreadSanitizer sets against any late access.
  void Recycle() {
    std::promise<void> fenced;
    const std::future<void> done = fenced.get_future();
    control_->Await([&] {
      memory_->space.Remove(
          regions_, {},
          daemon::MakeFence(*control_, [own = std::move(fenced)]() mutable { own.set_value(); }));
      data_plane_->Sweep(memory_->id);
    });
    done.wait();
    const auto value = static_cast<int>(*source_->data());
    for (const int fill : {0, value}) std::memset(source_->data(), fill, kPoolBytes);
    Register();
  }

  // Whether it succeeded. If so, `expected` is in all its bytes, and otherwise this throws.
  bool Pull(uint64_t bytes, bool cancel, uint8_t expected) {
    std::memset(destination_->data(), 0, bytes);
    ipc::Task task{.kind = ipc::TaskKind::kPull,
                   .timeout_ms = 10'000,
                   .newest_region = UINT64_MAX,
                   .transfer = {.endpoint = kOnlyEndpoint, .target = 1}};
    uint32_t used = 0;
    const ipc::PartHeader ranges{.kind = ipc::PartKind::kRanges};
    task.transfer.source = PutInArena(*ring_, used, EncodePart(ranges, {0, bytes}));
    task.transfer.destination = PutInArena(*ring_, used, EncodePart(ranges, {kPoolBytes, bytes}));
    ring_->tickets[0] = ipc::TicketState::kQueued;
    const uint32_t before = ring_->completions_posted.load();
    Submit(task);
    if (cancel) Submit({.kind = ipc::TaskKind::kCancel});
    while (ring_->completions_posted.load() == before) std::this_thread::yield();
    if (ring_->completions[before % ipc::kCompletionRingSize].code != 0) return false;
    const std::string right(bytes, static_cast<char>(expected));
    if (std::memcmp(destination_->data(), right.data(), bytes) == 0) return true;
    throw std::runtime_error("wrong bytes");
  }

  std::atomic<bool> up = false;

 private:
  void Submit(const ipc::Task& task) {
    ring_->tasks[ring_->tasks_submitted.load() % ipc::kTaskRingSize] = task;
    ring_->tasks_submitted.fetch_add(1);
    if (ring_->daemon_polling.exchange(1) == 0) eventfd_write(doorbell_.get(), 1);
  }

  const std::shared_ptr<driver::Device> device_ = driver::OpenDevice("host", {2}).value();
  const std::unique_ptr<driver::EventLoop> control_ = driver::EventLoop::Start("control").value();
  EagerDirectory directory_;
  std::unique_ptr<daemon::ThreadedDataPlane> data_plane_;
  const std::shared_ptr<HeapMemory> source_ = std::make_shared<HeapMemory>(kPoolBytes);
  const std::shared_ptr<HeapMemory> destination_ = std::make_shared<HeapMemory>(kPoolBytes);
  const std::shared_ptr<ipc::SessionRing> ring_ = NewRing();
  const std::shared_ptr<daemon::SessionResources> memory_ =
      std::make_shared<daemon::SessionResources>();
  const std::shared_ptr<daemon::ChannelAccessTable> accesses_ =
      std::make_shared<daemon::ChannelAccessTable>();
  std::array<uint64_t, 2> regions_{};
  int descriptions_ = 0;
  base::UniqueFd doorbell_;
  std::shared_ptr<daemon::DataPath> path_;
  std::shared_ptr<daemon::RingServer> server_;
};

TEST_CASE("Pulls that race with cancels and with the loss of their memory are whole or fail") {
  const bool local = GENERATE(true, false);
  CAPTURE(local);
  Node near(1);
  std::optional<Node> other;
  Node& far = local ? near : other.emplace(2);
  if (!local) far.Connect(near, false);
  near.Connect(far, true);
  REQUIRE(Eventually([&] { return near.up && far.up; }));

  const auto pulls = [](Node& node, uint8_t expected) {
    std::mt19937_64 random(expected);
    int whole = 0;
    for (int round = 0; round < 400; ++round) {
      const uint64_t bytes = 1 + random() % (kPoolBytes >> random() % 8);
      whole += node.Pull(bytes, round % 4 == 0, expected) ? 1 : 0;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return whole;
  };
  auto forth = std::async(std::launch::async, pulls, std::ref(near), local ? 1 : 2);
  auto back = std::async(std::launch::async, [&] { return local ? 1 : pulls(far, 1); });
  for (int round = 0; forth.wait_for(std::chrono::milliseconds(3)) != std::future_status::ready;) {
    (++round % 2 == 0 ? near : far).Recycle();
  }
  CHECK(forth.get() > 0);
  CHECK(back.get() > 0);
}

}  // namespace
}  // namespace npulink::test
