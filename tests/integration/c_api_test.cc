// What only a caller of the C API can get wrong. The C++ API's tests cover the rest.

#include <cstring>

#include "npulink/npulink.h"
#include "npulink/session.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using detail::Take;

absl::Status OpenAndRelease(const Session& session, const void* options) {
  npulink_endpoint* endpoint = nullptr;
  absl::Status status = Take(npulink_endpoint_open(
      session.handle(), static_cast<const npulink_endpoint_options*>(options), &endpoint));
  CHECK((endpoint != nullptr) == status.ok());
  npulink_endpoint_release(endpoint);
  return status;
}

TEST_CASE("A struct of an earlier or a later release is read by its size") {
  const Daemon daemon;
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  struct {
    npulink_endpoint_options known{};
    uint64_t newer = 0;
  } options;

  CHECK_THAT(std::string(OpenAndRelease(session, &options).message()),
             Catch::Contains("set it to the struct's sizeof"));
  options.known.size = sizeof(options);
  CHECK_OK(OpenAndRelease(session, &options));
  options.newer = 1;
  CHECK(absl::IsUnimplemented(OpenAndRelease(session, &options)));

  options.known.device = 99;
  options.known.size = sizeof(options.known);
  CHECK(absl::IsInvalidArgument(OpenAndRelease(session, &options)));
  options.known.size = offsetof(npulink_endpoint_options, device);
  CHECK_OK(OpenAndRelease(session, &options));
}

TEST_CASE("Null pointers and unknown flags are errors") {
  const Daemon daemon;
  const Session session = Unwrap(Session::Attach(daemon.socket()));
  const npulink_endpoint_options flagged{.size = sizeof(flagged), .flags = 0x80};
  CHECK_THAT(std::string(OpenAndRelease(session, &flagged).message()),
             Catch::Contains("no flag 0x80"));
  CHECK(absl::IsInvalidArgument(OpenAndRelease(session, nullptr)));
  CHECK(absl::IsInvalidArgument(Take(npulink_session_allocate(session.handle(), 0, 1, nullptr))));
  CHECK(
      absl::IsInvalidArgument(Take(npulink_session_close_channels(session.handle(), nullptr, 1))));
  CHECK(absl::IsInvalidArgument(Take(npulink_endpoint_close(nullptr))));
  CHECK(absl::IsInvalidArgument(Take(npulink_operation_wait(nullptr))));
  CHECK(npulink_error_code(nullptr) == NPULINK_OK);
  CHECK(std::strlen(npulink_error_message(nullptr)) == 0);
}

TEST_CASE("A host function's data is disposed of once, whether or not it runs") {
  const Daemon daemon;
  npulink_session* session = nullptr;
  npulink_context* context = nullptr;
  REQUIRE_OK(Take(npulink_session_attach(detail::Text(daemon.socket()), &session)));
  REQUIRE_OK(Take(npulink_context_create(session, 0, &context)));
  npulink_stream* const stream = npulink_context_default_stream(context);
  // Handles may go in any order.
  npulink_session_release(session);
  npulink_context_release(context);

  std::atomic<int> disposals = 0;
  const npulink_dispose count = [](void* data) { ++*static_cast<std::atomic<int>*>(data); };
  const npulink_host_function fail = [](void* /*data*/, npulink_resume* resume) {
    const detail::Error error(npulink_error_new(NPULINK_NOT_FOUND, npulink_text_of("no model")));
    npulink_resume_finish(resume, error.get());
    npulink_resume_release(resume);
  };
  CHECK(absl::IsInvalidArgument(Take(npulink_stream_defer(nullptr, fail, &disposals, count))));
  CHECK(disposals == 1);
  REQUIRE_OK(Take(npulink_stream_defer(stream, fail, &disposals, count)));

  const detail::Error failure(npulink_stream_synchronize(stream, NPULINK_FOREVER));
  CHECK(npulink_error_code(failure.get()) == NPULINK_NOT_FOUND);
  CHECK_THAT(npulink_error_message(failure.get()), Catch::Contains("no model"));
  npulink_task_failure task{};
  REQUIRE(npulink_error_failed_task(failure.get(), &task));
  CHECK(task.kind == NPULINK_HOST_FUNCTION_TASK);
  CHECK(Eventually([&] { return disposals == 2; }));
  npulink_stream_release(stream);
}

}  // namespace
}  // namespace npulink::test
