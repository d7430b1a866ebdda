#include "driver/memory_directory.h"

#include <memory>

#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

// Has room for one registration.
class SmallRegistrar final : public driver::MemoryDirectory::Registrar {
 public:
  absl::StatusOr<driver::MemoryDirectory::Registration> Register(std::byte* /*data*/,
                                                                 size_t /*bytes*/) override {
    ++attempts;
    if (!live.expired()) return absl::ResourceExhaustedError("no room");
    const auto handle = std::make_shared<int>();
    live = handle;
    return driver::MemoryDirectory::Registration{attempts, attempts, handle};
  }

  uint32_t attempts = 0;
  std::weak_ptr<int> live;
};

TEST_CASE("Whoever asks for a lease never pins, and a NIC that opens gets what is surely used") {
  Random random(1);
  Scatter bytes(random, 100, 100);
  std::vector<absl::AnyInvocable<void()>> background;
  driver::MemoryDirectory directory(
      [&](absl::AnyInvocable<void()> pin) { background.push_back(std::move(pin)); },
      [](const absl::Status&) {});
  const auto memory = bytes.ListIn(directory);
  const bool surely = GENERATE(false, true);
  if (surely) directory.Warm(*memory);
  const auto registrar = std::make_shared<SmallRegistrar>();
  directory.Attach(registrar);
  CHECK(background.size() == (surely ? 1 : 0));
  for (int i = 0; i < 2; ++i) CHECK(!directory.Find(*registrar, memory.get()));
  CHECK(registrar->attempts == 0);
  REQUIRE(background.size() == 1);
  background.front()();
  CHECK(directory.Find(*registrar, memory.get()));
}

TEST_CASE("Memory is registered once, stays so while leased, and then makes room") {
  Random random(1);
  Scatter first_bytes(random, 100, 100);
  Scatter second_bytes(random, 100, 100);
  int warnings = 0;
  driver::MemoryDirectory directory([](absl::AnyInvocable<void()> pin) { pin(); },
                                    [&](const absl::Status&) { ++warnings; });
  const auto registrar = std::make_shared<SmallRegistrar>();
  directory.Attach(registrar);
  auto first = first_bytes.ListIn(directory);
  const auto second = second_bytes.ListIn(directory);

  directory.Warm(*first);
  CHECK(registrar->attempts == 1);
  auto lease = directory.Find(*registrar, first.get());
  REQUIRE(lease);
  CHECK(lease->Covers({first->data(), 1, first.get()}));
  CHECK(!lease->Covers({second->data(), 1, second.get()}));
  CHECK(!directory.Find(*registrar, nullptr));
  CHECK(registrar->attempts == 1);

  first.reset();
  for (int i = 0; i < 2; ++i) CHECK(!directory.Find(*registrar, second.get()));
  CHECK(warnings == 1);

  lease.reset();
  CHECK(registrar->live.expired());
  CHECK(directory.Find(*registrar, second.get()));
  directory.Detach(*registrar);
  CHECK(registrar->live.expired());
}

}  // namespace
}  // namespace npulink::test
