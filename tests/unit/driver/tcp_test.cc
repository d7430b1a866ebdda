// What the contract cannot say of the tcp transport: its secret, and frames cut at chosen bytes.

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <string>

#include "driver/tcp/data_port.h"
#include "driver/tcp/frame_reader.h"
#include "driver/tcp/frame_writer.h"
#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

using driver::tcp::FrameHeader;
using driver::tcp::FrameKind;

std::string Bytes(const FrameHeader& header) {
  return {reinterpret_cast<const char*>(&header), sizeof(header)};
}

std::string DataFrame(const Parcel& parcel, FrameKind verdict = FrameKind::kHeld) {
  const auto& [transfer, offset, length, via] = parcel.chunk;
  return Bytes({FrameKind::kData, length, transfer, offset}) + parcel.bytes + Bytes({verdict});
}

bool BecomesReady(const ipc::UniqueFd& socket, short events) {
  pollfd wanted{.fd = socket.get(), .events = events};
  return poll(&wanted, 1, static_cast<int>(kPatience.count())) == 1;
}

void SendAll(const ipc::UniqueFd& socket, const std::string& bytes) {
  REQUIRE(BecomesReady(socket, POLLOUT));
  REQUIRE(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
}

bool IsTurnedAway(const ipc::UniqueFd& socket) {
  char byte = 0;
  return BecomesReady(socket, POLLIN) && recv(socket.get(), &byte, 1, 0) <= 0;
}

// A frame reader behind a socket that the test writes to.
struct Wire {
  Wire() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    sending.reset(ends[0]);
    receiving.reset(ends[1]);
  }

  absl::Status Drain() {
    absl::StatusOr<bool> more = true;
    while (more.ok() && *more) more = reader.Read(receiving.get());
    return more.status();
  }

  absl::Status Feed(const std::string& bytes) {
    SendAll(sending, bytes);
    return Drain();
  }

  ipc::UniqueFd sending;
  ipc::UniqueFd receiving;
  Recorder recorder;
  driver::tcp::FrameWriter replies;
  driver::tcp::FrameReader reader{recorder, replies};
};

TEST_CASE("tcp: only the first connection with the whole secret becomes the lane") {
  LaneEnd listening("tcp", false);
  listening.With([](driver::Lane& lane) { lane.Send("for the peer alone"); });
  const std::string description = listening.Describe();
  const std::string secret = description.substr(0, sizeof(driver::tcp::Secret));
  uint16_t port = 0;
  std::memcpy(&port, &description.at(secret.size()), sizeof(port));
  const auto connect_and_send = [&](const std::string& bytes) {
    ipc::UniqueFd socket = Unwrap(driver::tcp::Dial("127.0.0.1", port));
    SendAll(socket, bytes);
    return socket;
  };

  const ipc::UniqueFd silent = connect_and_send("");
  const ipc::UniqueFd unfinished = connect_and_send(secret.substr(0, secret.size() - 1));
  std::string wrong = secret;
  wrong.back() ^= 1;
  CHECK(IsTurnedAway(connect_and_send(wrong)));
  CHECK(IsTurnedAway(connect_and_send("GET / HTTP/1.1\r\nHost: x\r\n\r\n")));
  CHECK(listening.heard().ups == 0);

  LaneEnd dialling("tcp", true);
  dialling.Connect(description);
  CHECK(dialling.AwaitRequests(1).front() == "for the peer alone");

  CHECK(IsTurnedAway(connect_and_send(secret)));
  dialling.With([](driver::Lane& lane) { lane.Send("still here"); });
  CHECK(listening.AwaitRequests(1).front() == "still here");
}

TEST_CASE("tcp: a lane goes down if its description is malformed or out of date") {
  LaneEnd listening("tcp", false);
  const std::string description = GENERATE(false, true) ? listening.Describe() : "nonsense";
  listening.DestroyLane();
  LaneEnd dialling("tcp", true);
  dialling.Connect(description);
  CHECK(Eventually([&] { return dialling.heard().downs.size() == 1; }));
}

TEST_CASE("tcp: a frame may be split, and its read cancelled, at any byte") {
  const bool cancel = GENERATE(false, true);
  constexpr uint32_t kLength = 40;
  Random random(1);
  for (size_t cut = 0; cut < kLength + 2 * sizeof(FrameHeader); ++cut) {
    CAPTURE(cancel, cut);
    Parcel split(random, {1, 0, kLength}, 7);
    Parcel next(random, {2, 0, kLength}, 7);
    Wire wire;
    wire.reader.Expect(split.chunk, split.destination.Lend(1));
    wire.reader.Expect(next.chunk, next.destination.Lend(2));
    const std::string stream = DataFrame(split) + DataFrame(next);

    REQUIRE_OK(wire.Feed(stream.substr(0, cut)));
    if (cancel) wire.reader.Cancel(1);
    REQUIRE(split.destination.dropped() == cancel);
    REQUIRE_OK(wire.Feed(stream.substr(cut)));

    REQUIRE(wire.recorder.heard().arrivals.size() == (cancel ? 1 : 2));
    REQUIRE((cancel || split.Delivered()));
    REQUIRE(split.destination.CanariesAreIntact());
    REQUIRE(next.Delivered());
  }
}

TEST_CASE("tcp: a half-sent frame whose source is cancelled never arrives") {
  Random random(1);
  const size_t longest_piece = GENERATE(20, 5000, 1'000'000);
  Parcel cut(random, {1, 0, driver::tcp::kMaxDataBytes}, longest_piece);
  Parcel next(random, {2, 0, driver::tcp::kMaxDataBytes}, longest_piece);
  Wire wire;
  const int room = 16 << 10;
  REQUIRE(setsockopt(wire.sending.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof(room)) == 0);
  driver::tcp::FrameWriter writer;
  for (Parcel* parcel : {&cut, &next}) {
    wire.reader.Expect(parcel->chunk, parcel->destination.Lend(1));
    writer.AddData(parcel->chunk, parcel->source.Lend(1));
  }

  REQUIRE(Unwrap(writer.Write(wire.sending.get())));
  REQUIRE_FALSE(cut.source.dropped());
  writer.Cancel(1);
  CHECK(cut.source.dropped());
  while (!writer.idle()) {
    Unwrap(writer.Write(wire.sending.get()));
    REQUIRE_OK(wire.Drain());
  }

  REQUIRE(wire.recorder.heard().arrivals.size() == 1);
  CHECK(next.Delivered());
  CHECK(cut.destination.dropped());
  CHECK(cut.source.CanariesAreIntact());
}

TEST_CASE("tcp: lent pages count only if their source is still held when the receipt comes") {
  enum class Taken { kNever, kHalfWay, kOnceSent };
  const Taken taken = GENERATE(Taken::kNever, Taken::kHalfWay, Taken::kOnceSent);
  CAPTURE(taken);
  Random random(1);
  Parcel parcel(random, {1, 0, driver::tcp::kMaxDataBytes}, 100'000);
  Wire wire;
  const int room = 16 << 10;
  REQUIRE(setsockopt(wire.sending.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof(room)) == 0);
  Recorder sender;
  driver::tcp::FrameWriter writer;
  driver::tcp::FrameReader receipts(sender, writer);
  const auto send_all = [&] {
    while (!writer.idle()) {
      Unwrap(writer.Write(wire.sending.get()));
      REQUIRE_OK(wire.Drain());
    }
  };
  wire.reader.Expect(parcel.chunk, parcel.destination.Lend(1));
  writer.AddData(parcel.chunk, parcel.source.Lend(1, /*lendable=*/true));

  Unwrap(writer.Write(wire.sending.get()));
  if (taken == Taken::kHalfWay) writer.Cancel(1);
  send_all();
  CHECK(wire.recorder.heard().arrivals.empty());
  if (taken == Taken::kOnceSent) writer.Cancel(1);
  CHECK(parcel.source.dropped() == (taken != Taken::kNever));

  REQUIRE(Unwrap(wire.replies.Write(wire.receiving.get())));
  Unwrap(receipts.Read(wire.sending.get()));
  send_all();
  CHECK(parcel.source.dropped());
  CHECK(wire.recorder.heard().arrivals.size() == (taken == Taken::kNever ? 1 : 0));
  CHECK(parcel.Delivered() == (taken == Taken::kNever));
  wire.reader.Cancel(1);
  CHECK(parcel.destination.CanariesAreIntact());
}

TEST_CASE("tcp: a malformed frame is an error, and nothing arrives") {
  Random random(1);
  Parcel parcel(random, {1, 0, 8}, 8);
  const std::string stream = GENERATE_REF(
      as<std::string>(),  //
      Bytes({}), Bytes({FrameKind{9}, 1}), Bytes({FrameKind::kReceipt, 1}),
      Bytes({FrameKind::kHeld}), Bytes({FrameKind::kMessage, driver::kMaxMessageBytes + 1}),
      Bytes({FrameKind::kRead, 0}), Bytes({FrameKind::kRead, driver::tcp::kMaxDataBytes + 1}),
      Bytes({FrameKind::kData, driver::tcp::kMaxDataBytes + 1}),
      Bytes({FrameKind::kData, 9, 1, 0}) + "too long.", DataFrame(parcel, FrameKind::kMessage));
  Wire wire;
  wire.reader.Expect(parcel.chunk, parcel.destination.Lend(1));
  CHECK(wire.Feed(stream).code() == absl::StatusCode::kInternal);
  CHECK(wire.recorder.heard().requests.empty());
  CHECK(wire.recorder.heard().arrivals.empty());
  wire.reader.Cancel(1);
  CHECK(parcel.destination.CanariesAreIntact());
}

}  // namespace
}  // namespace npulink::test
