#include "tests/bench/echo.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <iostream>

#include "npulink/v1/session.pb.h"
#include "tests/bench/measure.h"
#include "tests/support/child.h"

namespace npulink::bench {
namespace {

// One call at a time, on one thread, and the bytes are never parsed.
const test::ChildProgram kEchoServer("echo", [](const std::vector<std::string>& arguments) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + arguments.at(0), grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << "ready\n";

  void* tag = &service;
  const auto succeeded = [&] {
    bool ok = false;
    return queue->Next(&tag, &ok) && ok;
  };
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    service.RequestCall(&context, &stream, queue.get(), queue.get(), tag);
    if (!succeeded()) return 1;
    grpc::ByteBuffer message;
    stream.Read(&message, tag);
    if (!succeeded()) continue;
    stream.WriteAndFinish(message, {}, grpc::Status::OK, tag);
    succeeded();
  }
});

}  // namespace

Echo::Echo() : server_(kEchoServer.Command({folder_.Path("echo.sock")})) {
  server_.ReadLine();
  client_ = Expect(internal::Control::Connect(folder_.Path("echo.sock")));
}

double Echo::RoundTrip(int handles) const {
  v1::GetChannelStatusRequest request;
  request.mutable_handles()->Resize(handles, 1);
  return Seconds([&] {
    v1::GetChannelStatusRequest reply;
    Expect(client_->Call(request, reply));
    Expect(reply.handles_size() == handles, "the echo is wrong");
  });
}

double Echo::EmptyRoundTrip() const {
  return MedianOf(1001, [this] { return RoundTrip(0); });
}

}  // namespace npulink::bench
