#include <algorithm>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "daemon/process/log.h"
#include "daemon/rpc/services.h"
#include "npulink/v1/stream.pb.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

v1::FailureMode ModeToWire(FailureMode mode) {
  return mode == FailureMode::kStop ? v1::STOP_ON_FAILURE : v1::CONTINUE_ON_FAILURE;
}

const char* NameOfKind(ipc::TaskKind kind) {
  switch (kind) {
    case ipc::TaskKind::kPull:
      return "pull";
    case ipc::TaskKind::kPush:
      return "push";
    case ipc::TaskKind::kSignal:
      return "signal";
    case ipc::TaskKind::kWaitSignal:
      return "signal wait";
    case ipc::TaskKind::kCopyMemory:
      return "copy";
    case ipc::TaskKind::kFill:
      return "fill";
    case ipc::TaskKind::kWriteValue:
      return "value write";
    case ipc::TaskKind::kAddValue:
      return "value add";
    case ipc::TaskKind::kWaitValue:
      return "value wait";
    case ipc::TaskKind::kWaitRecord:
      return "event wait";
    case ipc::TaskKind::kHostFunction:
      return "host function";
    default:
      return "task";
  }
}

void DescribeStream(const StreamReport& report, v1::StreamInfo& info) {
  info.set_stream(report.stream);
  info.set_context(report.context);
  info.set_device(report.device);
  info.set_priority(report.priority);
  info.set_mode(ModeToWire(report.mode));
  info.set_effective_mode(ModeToWire(report.effective_mode));
  info.set_depth(report.depth);
  info.set_stopped(report.stopped);
  if (!report.failure) return;
  v1::FailedTask& failed = *info.mutable_failed_task();
  failed.set_stream(report.failure->stream);
  failed.set_task(report.failure->number);
  failed.set_kind(NameOfKind(report.failure->kind));
  failed.mutable_cause()->set_code(static_cast<int>(report.failure->cause.code()));
  // A host function's text may be any bytes, and a message that is not UTF-8 is refused whole.
  const std::string text(report.failure->cause.message());
  failed.mutable_cause()->set_message(base::Printable(text));
}

// Answers with what `function` makes of the session's scheduler, on that one's loop.
template <typename Function>
void AskScheduler(Core& core, Session& session, Reply reply, Function function) {
  session.VisitStreams([&core, reply = std::move(reply), function](Scheduler& scheduler) mutable {
    core.control.Post(
        [reply = std::move(reply), status = function(scheduler)]() mutable { reply(status); });
  });
}

absl::StatusOr<Session*> FindVisible(Core& core, const Caller& caller, uint32_t id) {
  const auto found = core.sessions.all().find(id);
  if (found != core.sessions.all().end() && MaySee(caller, found->second.session->owner())) {
    return found->second.session.get();
  }
  return absl::NotFoundError(
      absl::StrCat("there is no session ", id, "; `npulink streams` lists those with streams"));
}

// This is for calls that the library and operators share. `function` takes the caller, the
// scheduler, the request and the response.
template <typename Request, typename Response, typename Function>
void AddForEither(Core& core, Methods& methods, Function function) {
  methods.Add<Request, Response>([&core, function](const Caller& caller, const Request& request,
                                                   Response& response, Reply reply) {
    const absl::StatusOr<Session*> session = request.session() != 0
                                                 ? core.sessions.Find(caller.uid, request.session())
                                                 : FindVisible(core, caller, request.session_id());
    if (!session.ok()) return reply(session.status());
    AskScheduler(core, **session, std::move(reply), [&, caller, function](Scheduler& scheduler) {
      return function(caller, scheduler, request, response);
    });
  });
}

void ListStreams(Core& core, const Caller& caller, uint32_t only, v1::ListStreamsResponse& response,
                 Reply reply) {
  if (only != 0) {
    if (const auto session = FindVisible(core, caller, only); !session.ok()) {
      return reply(session.status());
    }
  }
  // Each session's loop fills in its own.
  struct Part {
    v1::StreamInfo session;
    std::vector<StreamReport> reports;
  };
  const auto parts = std::make_shared<std::list<Part>>();
  const Fence gathered =
      MakeFence(core.control, [parts, &response, reply = std::move(reply)]() mutable {
        for (const Part& part : *parts) {
          for (const StreamReport& report : part.reports) {
            DescribeStream(report, *response.add_streams() = part.session);
          }
        }
        reply(absl::OkStatus());
      });
  for (const auto& [id, entry] : core.sessions.all()) {
    if ((only != 0 && id != only) || !MaySee(caller, entry.session->owner())) continue;
    Part& part = parts->emplace_back();
    part.session.set_session_id(id);
    part.session.set_pid(entry.session->pid());
    part.session.set_program(entry.session->program());
    entry.session->VisitStreams(
        [&part, gathered](Scheduler& scheduler) { part.reports = scheduler.DescribeAll(); });
  }
}

}  // namespace

void AddStreamMethods(Core& core, Methods& methods) {
  AddForSession<v1::CreateContextRequest, v1::CreateContextResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        if (const absl::Status known = core.devices.Check(request.device()); !known.ok()) {
          return reply(known);
        }
        AskScheduler(core, session, std::move(reply), [&request](Scheduler& scheduler) {
          return scheduler.CreateContext(
              request.context(), request.device(),
              request.stops() ? FailureMode::kStop : FailureMode::kContinue);
        });
      });
  AddForSession<v1::CreateStreamRequest, v1::CreateStreamResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        AskScheduler(core, session, std::move(reply), [&request](Scheduler& scheduler) {
          return scheduler.CreateStream(request.stream(), request.context(), request.priority());
        });
      });
  AddForSession<v1::DestroyStreamsRequest, v1::DestroyStreamsResponse>(
      core, methods, [&core](Session& session, const auto& request, auto&, Reply reply) {
        if (static_cast<size_t>(request.streams_size()) > Scheduler::kMaxStreams) {
          return reply(absl::InvalidArgumentError(
              absl::StrCat("one call may name ", Scheduler::kMaxStreams, " streams; split it")));
        }
        AskScheduler(core, session, std::move(reply), [&request](Scheduler& scheduler) {
          for (const uint32_t id : request.streams()) scheduler.Destroy(id);
          return absl::OkStatus();
        });
      });

  methods.Add<v1::ListStreamsRequest, v1::ListStreamsResponse>(
      [&core](const Caller& caller, const auto& request, auto& response, Reply reply) {
        ListStreams(core, caller, request.session_id(), response, std::move(reply));
      });
  AddForEither<v1::GetFailureModeRequest, v1::GetFailureModeResponse>(
      core, methods, [](const Caller&, Scheduler& scheduler, const auto& request, auto& response) {
        ASSIGN_OR_RETURN(const StreamReport report, scheduler.Describe(request.stream()));
        response.set_mode(ModeToWire(report.mode));
        response.set_effective_mode(ModeToWire(report.effective_mode));
        return absl::OkStatus();
      });
  AddForEither<v1::SetFailureModeRequest, v1::SetFailureModeResponse>(
      core, methods, [](const Caller& caller, Scheduler& scheduler, const auto& request, auto&) {
        const bool stop = request.mode() == v1::STOP_ON_FAILURE;
        if (!stop && request.mode() != v1::CONTINUE_ON_FAILURE) {
          return absl::InvalidArgumentError(
              "the failure mode must be CONTINUE_ON_FAILURE or STOP_ON_FAILURE");
        }
        RETURN_IF_ERROR(scheduler.SetFailureMode(
            request.stream(), stop ? FailureMode::kStop : FailureMode::kContinue));
        if (request.session() == 0) {
          Log(Level::kInfo, "user ", caller.uid, " sets stream ", request.stream(), " of session ",
              request.session_id(), " to ", stop ? "stop" : "continue", " on failure");
        }
        return absl::OkStatus();
      });
}

}  // namespace npulink::daemon
