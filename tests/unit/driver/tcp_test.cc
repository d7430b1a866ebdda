// What the contract cannot say of the tcp transport: its handshake, and frames cut at chosen bytes.

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <string>

#include "driver/tcp/encrypted_stream.h"
#include "driver/tcp/frame_reader.h"
#include "driver/tcp/frame_writer.h"
#include "driver/tcp/handshake.h"
#include "driver/tcp/sockets.h"
#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

using driver::tcp::Answer;
using driver::tcp::FrameHeader;
using driver::tcp::FrameKind;
using driver::tcp::Greeting;
using driver::tcp::Invitation;
using driver::tcp::Secret;

template <typename Value = FrameHeader>
std::string Bytes(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string DataFrame(const Parcel& parcel, FrameKind verdict = FrameKind::kHeld) {
  const auto& [transfer, offset, length, via] = parcel.chunk;
  return Bytes({FrameKind::kData, length, transfer, offset}) + parcel.bytes + Bytes({verdict});
}

bool BecomesReady(const base::UniqueFd& socket, short events) {
  pollfd wanted{.fd = socket.get(), .events = events};
  return poll(&wanted, 1, static_cast<int>(kPatience.count())) == 1;
}

void SendAll(const base::UniqueFd& socket, const std::string& bytes) {
  REQUIRE(BecomesReady(socket, POLLOUT));
  REQUIRE(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
}

bool IsTurnedAway(const base::UniqueFd& socket) {
  char byte = 0;
  return BecomesReady(socket, POLLIN) && recv(socket.get(), &byte, 1, 0) <= 0;
}

template <typename Step>
Step Await(const base::UniqueFd& socket) {
  driver::tcp::Incoming<Step> step;
  do {
    REQUIRE(BecomesReady(socket, POLLIN));
  } while (!Unwrap(step.Receive(socket.get())));
  return step.value();
}

Invitation InvitationOf(LaneEnd& listening) {
  Invitation invitation;
  std::memcpy(static_cast<void*>(&invitation), listening.Describe().data(), sizeof(invitation));
  return invitation;
}

// A frame reader behind a socket that the test writes to.
struct Wire {
  explicit Wire(bool encrypted = false) {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    sending.reset(ends[0]);
    receiving.reset(ends[1]);
    for (const int end : ends) {
      const bool sends = end == ends[0];
      (sends ? near : far) =
          encrypted ? std::make_unique<driver::tcp::EncryptedStream>(end, Secret{}, sends)
                    : std::make_unique<driver::tcp::ByteStream>(end);
    }
  }

  absl::Status Drain() {
    absl::StatusOr<bool> more = true;
    while (more.ok() && *more) more = reader.Read(*far);
    return more.status();
  }

  absl::Status Feed(const std::string& bytes) {
    std::string copy = bytes;
    iovec span{copy.data(), copy.size()};
    absl::Span<iovec> unsent(&span, 1);
    if (!bytes.empty()) REQUIRE((Unwrap(near->Send(unsent, nullptr, false)) && unsent.empty()));
    return Drain();
  }

  base::UniqueFd sending;
  base::UniqueFd receiving;
  std::unique_ptr<driver::tcp::ByteStream> near;
  std::unique_ptr<driver::tcp::ByteStream> far;
  Recorder recorder;
  driver::tcp::FrameWriter replies;
  driver::tcp::FrameReader reader{recorder, replies};
};

TEST_CASE(
    "tcp: only a connection that answers its own challenge with the secret becomes the lane") {
  LaneEnd listening(GENERATE(as<std::string>(), "tcp", kClearTcp), false);
  listening.With([](driver::Lane& lane) { lane.Send("for the peer alone"); });
  const Invitation invitation = InvitationOf(listening);
  const auto connect_and_send = [&](const auto& greet) {
    base::UniqueFd socket = Unwrap(driver::tcp::Dial(kLoopback, invitation.port));
    SendAll(socket, greet(Await<Secret>(socket)));
    return socket;
  };

  // Whoever watches the network sees this greeting, and may present it before it has all arrived.
  std::string overheard;
  const base::UniqueFd unfinished = connect_and_send([&](const Secret& challenge) {
    overheard = Bytes(Greeting::To(challenge, invitation, true));
    return overheard.substr(0, overheard.size() - 1);
  });
  CHECK(overheard.find(Bytes(invitation.secret).substr(0, 8)) == std::string::npos);
  CHECK(IsTurnedAway(connect_and_send([&](const Secret&) { return overheard; })));
  for (size_t byte = 0; byte < sizeof(Greeting); ++byte) {
    CHECK(IsTurnedAway(connect_and_send([&](const Secret& challenge) {
      std::string altered = Bytes(Greeting::To(challenge, invitation, false));
      altered[byte] ^= 1;
      return altered;
    })));
  }
  CHECK(listening.heard().ups == 0);

  LaneEnd dialling("tcp", true);
  dialling.Connect(listening.Describe());
  CHECK(dialling.AwaitRequests(1).front() == "for the peer alone");

  CHECK(IsTurnedAway(connect_and_send(
      [&](const Secret& challenge) { return Bytes(Greeting::To(challenge, invitation, true)); })));
  dialling.With([](driver::Lane& lane) { lane.Send("still here"); });
  CHECK(listening.AwaitRequests(1).front() == "still here");
}

TEST_CASE("tcp: the end that dials tells nothing to a listener whose answer was altered") {
  const base::UniqueFd listener = Unwrap(driver::tcp::ListenOnAny(kLoopback, {0}));
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  REQUIRE(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  const Invitation invitation{{1}, ntohs(address.sin_port)};
  LaneEnd dialling(kClearTcp, true);
  dialling.With([](driver::Lane& lane) { lane.Send("for the peer alone"); });
  dialling.Connect(Bytes(invitation));
  REQUIRE(BecomesReady(listener, POLLIN));
  const base::UniqueFd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
  SendAll(socket, Bytes(Secret{}));

  Answer answer = Answer::To(Await<Greeting>(socket), invitation.secret, false);
  answer.trusts_network = 1;
  SendAll(socket, Bytes(answer));
  CHECK(IsTurnedAway(socket));
  CHECK(Eventually([&] { return dialling.heard().downs.size() == 1; }));
  CHECK(dialling.heard().ups == 0);
}

TEST_CASE("tcp: a lane is clear only if both ends trust the network") {
  const std::string listener = GENERATE(as<std::string>(), "tcp", kClearTcp);
  const std::string caller = GENERATE(as<std::string>(), "tcp", kClearTcp);
  LaneEnd listening(listener, false);
  LaneEnd dialling(caller, true);
  dialling.Connect(listening.Describe());
  dialling.With([](driver::Lane& lane) { lane.Send("hello"); });
  CHECK(listening.AwaitRequests(1).front() == "hello");
  for (LaneEnd* end : {&listening, &dialling}) {
    bool encrypted = false;
    end->With([&](driver::Lane& lane) { encrypted = lane.encrypted(); });
    CHECK(encrypted == (listener != kClearTcp || caller != kClearTcp));
  }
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
  const bool encrypted = GENERATE(false, true);
  constexpr uint32_t kLength = 40;
  Random random(1);
  for (size_t cut = 0; cut < kLength + 2 * sizeof(FrameHeader); ++cut) {
    CAPTURE(cancel, cut);
    Parcel split(random, {1, 0, kLength}, 7);
    Parcel next(random, {2, 0, kLength}, 7);
    Wire wire(encrypted);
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

  REQUIRE(Unwrap(writer.Write(*wire.near)));
  REQUIRE_FALSE(cut.source.dropped());
  writer.Cancel(1);
  CHECK(cut.source.dropped());
  while (!writer.idle(*wire.near)) {
    Unwrap(writer.Write(*wire.near));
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
    while (!writer.idle(*wire.near)) {
      Unwrap(writer.Write(*wire.near));
      REQUIRE_OK(wire.Drain());
    }
  };
  wire.reader.Expect(parcel.chunk, parcel.destination.Lend(1));
  writer.AddData(parcel.chunk, parcel.source.Lend(1, /*lendable=*/true));

  Unwrap(writer.Write(*wire.near));
  if (taken == Taken::kHalfWay) writer.Cancel(1);
  send_all();
  CHECK(wire.recorder.heard().arrivals.empty());
  if (taken == Taken::kOnceSent) writer.Cancel(1);
  CHECK(parcel.source.dropped() == (taken != Taken::kNever));

  REQUIRE(Unwrap(wire.replies.Write(*wire.far)));
  Unwrap(receipts.Read(*wire.near));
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
  Wire wire(GENERATE(false, true));
  wire.reader.Expect(parcel.chunk, parcel.destination.Lend(1));
  CHECK(wire.Feed(stream).code() == absl::StatusCode::kInternal);
  CHECK(wire.recorder.heard().requests.empty());
  CHECK(wire.recorder.heard().arrivals.empty());
  wire.reader.Cancel(1);
  CHECK(parcel.destination.CanariesAreIntact());
}

}  // namespace
}  // namespace npulink::test
