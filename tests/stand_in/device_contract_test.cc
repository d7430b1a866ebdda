// What every device back end promises. With $NPULINK_TEST_CARDS set, `ascend` drives the machine's
// own runtime and cards, and otherwise the stand-in.

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <future>
#include <iostream>
#include <random>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "driver/ascend/handle_list.h"
#include "driver/ascend/vendor_acl.h"
#include "driver/registry/registry.h"
#include "proto/base/mapping.h"
#include "proto/base/status_macros.h"
#include "tests/support/child.h"
#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Bytes = std::vector<uint8_t>;
using driver::Device;
using driver::VendorAcl;

constexpr size_t kSize = 4 << 20;

bool ChooseRuntime() {
  return secure_getenv("NPULINK_TEST_CARDS") != nullptr ||
         dlopen(BuildPath("tests/stand_in/lib64/libacl_rt.so").c_str(), RTLD_NOW) != nullptr;
}

// Prints a key, and closes it at the end of its input.
absl::Status ExportHandle(const VendorAcl& acl, int device, int32_t importer) {
  const VendorAcl::PhysicalMemory wanted{.device = static_cast<uint32_t>(device)};
  void* handle = nullptr;
  uint64_t shareable = 0;
  RETURN_IF_ERROR(acl.allocate_handle(&handle, kSize, &wanted, 0));
  RETURN_IF_ERROR(acl.export_handle(handle, 0, 0, &shareable));
  RETURN_IF_ERROR(acl.allow_handle_importers(shareable, &importer, 1));
  std::cout << absl::BytesToHexString(driver::EncodeHandles({{shareable, kSize}})) << '\n';
  std::cin.get();
  return acl.free_handle(handle);
}

absl::Status Export(int physical_id, int32_t importer, bool by_handle) {
  ASSIGN_OR_RETURN(const driver::VendorAcl* const acl, driver::VendorAcl::Get());
  ASSIGN_OR_RETURN(const int device, acl->DeviceWith(physical_id));
  RETURN_IF_ERROR(acl->set_device(device));
  if (by_handle) return ExportHandle(*acl, device, importer);
  constexpr int kHugeFirstP2p = 3;
  void* memory = nullptr;
  RETURN_IF_ERROR(acl->allocate(&memory, kSize, kHugeFirstP2p));
  std::array<char, driver::VendorAcl::kKeyBytes> key{};
  RETURN_IF_ERROR(acl->export_key(memory, kSize, key.data(), key.size(), 0));
  RETURN_IF_ERROR(acl->allow_importers(key.data(), &importer, 1));
  std::cout << absl::BytesToHexString(key.data()) << '\n';
  std::cin.get();
  RETURN_IF_ERROR(acl->close_key(key.data()));
  return acl->free(memory);
}

const ChildProgram kExporter("exporter", [](const std::vector<std::string>& arguments) {
  if (!ChooseRuntime()) return 2;
  const absl::Status status =
      Export(std::stoi(arguments[0]), std::stoi(arguments[1]), arguments[2] == "handle");
  std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
});

struct Exporter {
  Exporter(int physical_id, int32_t importer, const char* kind = "key")
      : process(kExporter.Command({absl::StrCat(physical_id), absl::StrCat(importer), kind})),
        key(absl::HexStringToBytes(process.ReadLine())) {}

  int End() {
    process.CloseInput();
    return process.Wait();
  }

  Process process;
  std::string key;
};

std::shared_ptr<Device> Open(const std::string& name) {
  REQUIRE(ChooseRuntime());
  return {Unwrap(driver::OpenDevice(name, {.copy_threads = 2})).release(), [](Device* device) {
            device->Stop();
            delete device;
          }};
}

// Each call of this runs as a job of the device, and waits for it.
class Blocking {
 public:
  explicit Blocking(Device& device) : device_(device) {}

  absl::Status Copy(const driver::Spans& to, const driver::Spans& from) const {
    return Run([&](driver::DeviceContext& context) { return context.Copy(to, from); });
  }
  absl::Status Fill(const driver::Spans& to, uint8_t value) const {
    return Run([&](driver::DeviceContext& context) { return context.Fill(to, value); });
  }
  absl::StatusOr<std::unique_ptr<driver::DeviceMemory>> ImportByKey(int id, const std::string& key,
                                                                    uint64_t size,
                                                                    uint32_t user = 0) const {
    return Run([&](driver::DeviceContext& context) {
      return context.ImportByKey({id, key, size, user});
    });
  }

 private:
  template <typename Function>
  std::invoke_result_t<Function, driver::DeviceContext&> Run(Function function) const {
    std::packaged_task<std::invoke_result_t<Function, driver::DeviceContext&>(
        driver::DeviceContext&)>
        job(function);
    auto result = job.get_future();
    device_.Submit({.bytes = kSize, .on_device = true}, std::move(job));
    return result.get();
  }

  Device& device_;
};

// Host memory, and up to four devices.
std::vector<int> PlacesOf(const Device& device) {
  std::vector<int> ids = device.hardware() ? device.hardware()->physical_ids : std::vector{0, 1};
  ids.resize(std::min<size_t>(ids.size(), 4));
  ids.push_back(-1);
  return ids;
}

// A client's memory, shared in the way that the back end takes it.
struct Shared {
  Shared(Device& back_end, int physical_id) : device(back_end) {
    if (physical_id >= 0 && device.hardware() != nullptr) {
      exporter.emplace(physical_id, device.hardware()->importer_id);
      memory = Unwrap(Blocking(device).ImportByKey(physical_id, exporter->key, kSize));
    } else {
      memory = Unwrap(
          device.Import(physical_id, Unwrap(base::CreateSealedMemory("contract", kSize)), kSize));
    }
  }

  driver::Span At(size_t offset, size_t length) const {
    return {memory->data() + offset, length, memory.get()};
  }
  void Write(Bytes bytes) const {
    REQUIRE_OK(Blocking(device).Copy({At(0, kSize)}, {driver::Span{bytes.data(), kSize}}));
  }
  bool Holds(const Bytes& expected) const {
    Bytes bytes(kSize);
    REQUIRE_OK(Blocking(device).Copy({driver::Span{bytes.data(), kSize}}, {At(0, kSize)}));
    return bytes == expected;
  }

  Device& device;
  std::optional<Exporter> exporter;
  std::unique_ptr<driver::DeviceMemory> memory;
};

Bytes Noise(uint32_t seed) {
  Bytes bytes(kSize);
  std::minstd_rand random(seed);
  for (uint8_t& byte : bytes) byte = random() >> 8;
  return bytes;
}

TEST_CASE("A device copies lists that are cut differently, between any two places") {
  const std::string name = GENERATE("host", "ascend");
  const auto device = Open(name);
  const Bytes source = Noise(1);
  const Bytes before = Noise(2);
  constexpr size_t kLong = (2 << 20) + 77;
  Bytes expected = before;
  std::copy_n(&source[5], 100, &expected[3'000'000]);
  std::copy_n(&source[105], 900, &expected[1]);
  std::copy_n(&source[4096], kLong, &expected[901]);
  for (const int from_id : PlacesOf(*device)) {
    const Shared from(*device, from_id);
    from.Write(source);
    for (const int to_id : PlacesOf(*device)) {
      CAPTURE(name, from_id, to_id);
      const Shared to(*device, to_id);
      to.Write(before);
      REQUIRE_OK(Blocking(*device).Copy({to.At(3'000'000, 100), to.At(1, 900 + kLong)},
                                        {from.At(5, 1000), from.At(4096, kLong)}));
      CHECK(to.Holds(expected));
    }
    CHECK(from.Holds(source));
  }
}

TEST_CASE("A device fills exactly the pieces") {
  const std::string name = GENERATE("host", "ascend");
  const auto device = Open(name);
  const Bytes before = Noise(3);
  Bytes expected = before;
  std::fill_n(&expected[3], 70'001, 0xab);
  expected.back() = 0xab;
  for (const int id : PlacesOf(*device)) {
    CAPTURE(name, id);
    CHECK(device->Capacity(id) >= kSize);
    const Shared memory(*device, id);
    memory.Write(before);
    REQUIRE_OK(Blocking(*device).Fill({memory.At(3, 70'001), memory.At(kSize - 1, 1)}, 0xab));
    CHECK(memory.Holds(expected));
  }
}

TEST_CASE("A device works from any thread, and through views of its own") {
  const std::string name = GENERATE("host", "ascend");
  CAPTURE(name);
  const auto device = Open(name);
  const Shared from(*device, PlacesOf(*device).front());
  const Shared to(*device, PlacesOf(*device).front());
  const Bytes source = Noise(4);
  from.Write(source);
  std::array<absl::Status, 4> results;
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        const std::shared_ptr<Device> view = i % 2 == 0 ? device->Isolate() : nullptr;
        const size_t part = kSize / results.size();
        results[i] = Blocking(view ? *view : *device)
                         .Copy({to.At(i * part, part)}, {from.At(i * part, part)});
      });
    }
  }
  for (const absl::Status& result : results) CHECK_OK(result);
  CHECK(to.Holds(source));
}

TEST_CASE("An owner whose jobs hang on the device holds up no other") {
  const auto device = Open("ascend");
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<int> hanging = 0;
  for (uint64_t owner = 1; owner <= 8; ++owner) {
    for (int job = 0; job < 100; ++job) {
      device->Submit({.owner = owner, .on_device = true},
                     [released, &hanging](driver::DeviceContext&) {
                       ++hanging;
                       released.wait();
                     });
    }
  }
  const Shared memory(*device, PlacesOf(*device).front());
  memory.Write(Noise(5));
  CHECK(memory.Holds(Noise(5)));
  CHECK(hanging <= 8 * 4);
  release.set_value();
  device->Stop();
  CHECK(hanging == 800);
}

TEST_CASE("A device refuses memory that is not what a client says") {
  const std::string name = GENERATE("host", "ascend");
  CAPTURE(name);
  const auto device = Open(name);
  const int id = PlacesOf(*device).front();
  for (const int place : {id, -1}) {
    CHECK_FALSE(device->Import(place, Unwrap(base::CreateSealedMemory("short", 4096)), kSize).ok());
  }
  for (const std::string& key : {std::string(), std::string("no key"), std::string(65, 'k')}) {
    CHECK_FALSE(Blocking(*device).ImportByKey(id, key, kSize).ok());
  }
}

TEST_CASE("A key is imported once, by whom it allows, and closed before its exporter ends") {
  const auto device = Open("ascend");
  const int id = PlacesOf(*device).front();
  const Exporter for_another(id, device->hardware()->importer_id - getpid() + getppid());
  CHECK_FALSE(Blocking(*device).ImportByKey(id, for_another.key, kSize).ok());

  Exporter exporter(id, device->hardware()->importer_id);
  auto memory = Unwrap(Blocking(*device).ImportByKey(id, exporter.key, kSize));
  CHECK_FALSE(memory->addressable());
  CHECK(absl::IsAlreadyExists(Blocking(*device).ImportByKey(id, exporter.key, kSize).status()));
  memory.reset();
  CHECK(exporter.End() == 0);
}

TEST_CASE("A handle serves all of one user's tensors and no other user, and outlives its owner") {
  const auto device = Open("ascend");
  const int id = PlacesOf(*device).front();
  Exporter exporter(id, device->hardware()->importer_id, "handle");
  const Blocking jobs(*device);
  CHECK_FALSE(jobs.ImportByKey(id, exporter.key, 2 * kSize).ok());
  CHECK(absl::IsPermissionDenied(jobs.ImportByKey(id, exporter.key, kSize, /*user=*/1).status()));
  const auto first = Unwrap(jobs.ImportByKey(id, exporter.key, kSize));
  const auto second = Unwrap(jobs.ImportByKey(id, exporter.key, kSize));
  CHECK(exporter.End() == 0);
  REQUIRE_OK(jobs.Fill({{first->data(), kSize, first.get()}}, 7));
  uint8_t byte = 0;
  REQUIRE_OK(jobs.Copy({{&byte, 1}}, {{second->data() + kSize - 1, 1, second.get()}}));
  CHECK(byte == 7);
}

TEST_CASE("The stand-in holds its callers to the rules") {
  if (secure_getenv("NPULINK_TEST_CARDS") != nullptr) SKIP_TEST("this run is on real cards");
  const auto device = Open("ascend");
  const driver::VendorAcl& acl = *Unwrap(driver::VendorAcl::Get());
  CHECK(device->hardware()->importer_id != getpid());
  Shared first(*device, 0);
  const Shared second(*device, 1);

  uint8_t byte = 0;
  absl::Status without_context;
  std::jthread([&] {
    without_context = acl.copy(&byte, 1, first.memory->data(), 1, VendorAcl::kDeviceToHost);
  }).join();
  CHECK_FALSE(without_context.ok());
  // The kernel says whether the CPU could read it.
  const base::UniqueFd sink = Unwrap(base::CreateSealedMemory("sink", 4096));
  CHECK(write(sink.get(), first.memory->data(), 1) < 0);

  Exporter exporter(2, device->hardware()->importer_id);
  CHECK(
      absl::IsInvalidArgument(Blocking(*device).ImportByKey(2, exporter.key, kSize + 1).status()));
  const auto misplaced = Unwrap(Blocking(*device).ImportByKey(0, exporter.key, kSize));
  CHECK_FALSE(
      Blocking(*device)
          .Copy({driver::Span{&byte, 1}}, {driver::Span(misplaced->data(), 1, misplaced.get())})
          .ok());

  const Shared lone(*device, 3);
  CHECK_FALSE(
      acl.copy(lone.memory->data(), 1, second.memory->data(), 1, driver::VendorAcl::kDeviceToDevice)
          .ok());
  CHECK(first.exporter.value().End() == 1);
  CHECK_FALSE(Blocking(*device).Copy({driver::Span{&byte, 1}}, {first.At(0, 1)}).ok());
}

}  // namespace
}  // namespace npulink::test
