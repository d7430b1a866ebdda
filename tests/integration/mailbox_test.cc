// Notes and labels between linked endpoints.

#include "client/core/api/private.h"

#include "absl/strings/str_cat.h"
#include "tests/integration/hand_over_rig.h"

namespace npulink::test {
namespace {

using extension::Mailbox;
using Notes = std::vector<std::string>;

TEST_CASE("Notes arrive in order, in both directions, and are taken once") {
  const Pair pair(GENERATE(from_range(kLanes)));
  const Mailbox near(*pair.near.endpoint);
  const Mailbox far(*pair.far.endpoint);
  const Notes notes = {"first", "", std::string("\0\xff\n", 3), std::string(4096, 'n')};
  for (const std::string& note : notes) CHECK_OK(near.SendNote(kFar, note, kPatience));
  CHECK_OK(far.SendNote(kNear, "back", kPatience));
  CHECK(Unwrap(far.TakeNotes()) == notes);
  CHECK(Unwrap(far.TakeNotes()).empty());
  CHECK(Unwrap(near.TakeNotes()) == Notes{"back"});

  CHECK(near.SendNote(kFar, std::string(4097, 'n'), kPatience).code() == Code::kInvalidArgument);
  CHECK(near.SendNote(uint64_t{77}, "lost", kPatience).code() == Code::kFailedPrecondition);
}

TEST_CASE("An endpoint keeps 4,096 unread notes, and refuses more until they are taken") {
  const Pair pair(Lane::kShm);
  const Mailbox near(*pair.near.endpoint);
  const Mailbox far(*pair.far.endpoint);
  Notes notes;
  for (int i = 0; i < 4096; ++i) {
    notes.push_back(absl::StrCat(i, std::string(i % 4000, '.')));
    REQUIRE_OK(near.SendNote(kFar, notes.back(), kPatience));
  }
  CHECK(near.SendNote(kFar, "one more", kPatience).code() == Code::kResourceExhausted);
  CHECK((Unwrap(far.TakeNotes()) == notes));
  CHECK_OK(near.SendNote(kFar, "one more", kPatience));
}

TEST_CASE("A label is looked up until it is retracted, or consumed with its value") {
  const Pair pair(GENERATE(from_range(kLanes)));
  const Mailbox near(*pair.near.endpoint);
  const Mailbox far(*pair.far.endpoint);
  const auto look_up = [&] { return near.LookUp(kFar, "name", kPatience); };
  CHECK(look_up().status().code() == Code::kNotFound);
  CHECK_OK(far.Publish("name", "old"));
  CHECK_OK(far.Publish("name", "new"));
  CHECK(Unwrap(look_up()) == "new");
  CHECK(far.LookUp(kNear, "name", kPatience).status().code() == Code::kNotFound);

  CHECK_OK(near.Consume(kFar, "name", "old", kPatience));
  CHECK(Unwrap(look_up()) == "new");
  CHECK(Unwrap(far.TakeConsumed()).empty());
  CHECK_OK(near.Consume(kFar, "name", "new", kPatience));
  CHECK(look_up().status().code() == Code::kNotFound);
  CHECK(Unwrap(far.TakeConsumed()) == Notes{"name"});
  CHECK(Unwrap(far.TakeConsumed()).empty());
  CHECK(Unwrap(far.TakeNotes()).empty());

  CHECK_OK(far.Publish("name", "again"));
  CHECK_OK(far.Retract("name"));
  CHECK_OK(far.Retract("name"));
  CHECK(look_up().status().code() == Code::kNotFound);
}

TEST_CASE("Labels have limits of size and number") {
  const Pair pair(Lane::kShm);
  const Mailbox board(*pair.far.endpoint);
  const std::string name(512, '\xff');
  const std::string value(1024, '\0');
  CHECK(board.Publish(name + "n", value).code() == Code::kInvalidArgument);
  CHECK(board.Publish(name, value + "v").code() == Code::kInvalidArgument);
  CHECK_OK(board.Publish(name, value));
  CHECK(Unwrap(Mailbox(*pair.near.endpoint).LookUp(kFar, name, kPatience)) == value);

  absl::Status published;
  int labels = 1;
  for (; labels <= 65'536 && (published = board.Publish(absl::StrCat(labels), "")).ok(); ++labels) {
  }
  CHECK(labels == 65'536);
  CHECK(published.code() == Code::kResourceExhausted);
  CHECK_OK(board.Publish(name, "replaced"));
  CHECK_OK(board.Retract(name));
  CHECK_OK(board.Publish("another", ""));
}

TEST_CASE("A call to a frozen peer ends at its time-out, and the link works afterwards") {
  const Pair pair(Lane::kTcp);
  const Mailbox near(*pair.near.endpoint);
  CHECK_OK(Mailbox(*pair.far.endpoint).Publish("name", "value"));
  pair.cluster[1].Freeze();
  CHECK(near.LookUp(kFar, "name", kWhile).status().code() == Code::kDeadlineExceeded);
  CHECK(near.SendNote(kFar, "note", kWhile).code() == Code::kDeadlineExceeded);
  pair.cluster[1].Thaw();
  CHECK(Unwrap(near.LookUp(kFar, "name", kPatience)) == "value");
}

}  // namespace
}  // namespace npulink::test
