// The records of an encrypted lane, with the test as the network between its two ends.

#include "driver/tcp/encrypted_stream.h"

#include <sys/socket.h>

#include <array>
#include <string>

#include "tests/support/testing.h"
#include "tests/unit/driver/lane_fixture.h"

namespace npulink::test {
namespace {

constexpr driver::tcp::Secret kLaneSecret = {7};
constexpr uint64_t kFewRecordsPerKey = 4;

// One end of a lane, whose socket leads to the test.
class StreamEnd {
 public:
  explicit StreamEnd(bool dials, const driver::tcp::Secret& secret = kLaneSecret,
                     uint64_t records_per_key = kFewRecordsPerKey) {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    own_.reset(ends[0]);
    network_.reset(ends[1]);
    stream_.emplace(own_.get(), secret, dials, records_per_key);
  }

  // What goes on the network for the text, which it sends in pieces of random sizes.
  std::string Encrypt(std::string text, size_t longest_piece = SIZE_MAX) {
    std::vector<iovec> spans = Cut(text, longest_piece);
    const iovec* const payload = &spans[random_() % spans.size()];
    absl::Span<iovec> unsent(spans);
    std::string records;
    std::string part(1 << 20, '\0');
    while (!unsent.empty() || !stream_->flushed()) {
      Unwrap(stream_->Send(unsent, payload, false));
      records.append(part, 0, recv(network_.get(), part.data(), part.size(), 0));
    }
    return records;
  }

  // Adds what it reports as received to `text`. The records come in parts of random sizes.
  absl::Status Decrypt(absl::string_view records, size_t longest_piece = 100'000) {
    while (!records.empty()) {
      const size_t part = std::min(records.size(), Between(random_, 1, longest_piece));
      records.remove_prefix(send(network_.get(), records.data(), part, 0));
      for (bool more = true; more;) {
        std::string room(Between(random_, 1, longest_piece), '\0');
        const auto received = stream_->Receive(Cut(room, 1 + room.size() / 3));
        if (!received.ok()) return received.status();
        text.append(room, 0, received->bytes);
        more = received->maybe_more;
      }
    }
    return absl::OkStatus();
  }

  std::string text;

 private:
  std::vector<iovec> Cut(std::string& bytes, size_t longest_piece) {
    std::vector<iovec> spans;
    for (size_t at = 0; at < bytes.size(); at += spans.back().iov_len) {
      spans.push_back(
          {&bytes[at], std::min(bytes.size() - at, Between(random_, 1, longest_piece))});
    }
    return spans;
  }

  Random random_{1};
  base::UniqueFd own_;
  base::UniqueFd network_;
  std::optional<driver::tcp::EncryptedStream> stream_;
};

TEST_CASE("Encrypted bytes arrive whole however they are cut, and do not show on the network") {
  const size_t longest_piece = GENERATE(40, 5000, 200'000);
  Random random(longest_piece);
  StreamEnd sender(true);
  StreamEnd receiver(false);
  for (int round = 0; round < 12; ++round) {
    const std::string text = RandomBytes(random, Between(random, 16, 40 * longest_piece) % 900'000);
    const std::string records = sender.Encrypt(text, longest_piece);
    CHECK(records.find(text.substr(0, 16)) == std::string::npos);
    REQUIRE_OK(receiver.Decrypt(records, longest_piece));
    REQUIRE((std::exchange(receiver.text, "") == text));
  }
}

TEST_CASE("No byte of a record is reported if any of its bits has flipped") {
  const size_t longest_piece = GENERATE(5, 1000);
  StreamEnd sender(true);
  const std::string first = sender.Encrypt("the first");
  const std::string second = sender.Encrypt("and the second record");
  for (size_t bit = 0; bit < 8 * second.size(); ++bit) {
    CAPTURE(bit);
    std::string damaged = second;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    StreamEnd receiver(false);
    REQUIRE_OK(receiver.Decrypt(first, longest_piece));
    REQUIRE_FALSE(receiver.Decrypt(damaged, longest_piece).ok());
    REQUIRE(receiver.text == "the first");
  }
}

TEST_CASE("A record counts only once, in its place, in its direction and on its lane") {
  StreamEnd sender(true);
  const std::string first = sender.Encrypt("same");
  const std::string second = sender.Encrypt("same");
  CHECK(first != second);
  CHECK_OK(StreamEnd(false).Decrypt(first + second));
  CHECK_FALSE(StreamEnd(false).Decrypt(first + first).ok());
  CHECK_FALSE(StreamEnd(false).Decrypt(second).ok());
  CHECK_FALSE(StreamEnd(true).Decrypt(first).ok());
  CHECK_FALSE(StreamEnd(false, {8}).Decrypt(first).ok());
}

TEST_CASE("The key of a lane changes after its share of records") {
  StreamEnd sender(true);
  StreamEnd keeps_its_key(false, kLaneSecret, 2 * kFewRecordsPerKey);
  for (uint64_t record = 0; record <= kFewRecordsPerKey; ++record) {
    CHECK(keeps_its_key.Decrypt(sender.Encrypt("text")).ok() == (record < kFewRecordsPerKey));
  }
}

}  // namespace
}  // namespace npulink::test
