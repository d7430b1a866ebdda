#ifndef NPULINK_TESTS_FUZZ_INPUT_H_
#define NPULINK_TESTS_FUZZ_INPUT_H_

// A fuzzer's bytes as a series of choices. Most values that it gives are small or known to mean
// something, so that few inputs end at the first check. It gives zeros once it is used up.

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "absl/strings/string_view.h"
#include "google/protobuf/message.h"
#include "tests/support/bare_client.h"

namespace npulink::fuzz {

class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(reinterpret_cast<const char*>(data), size) {}

  bool empty() const { return rest_.empty(); }

  std::string Bytes(size_t most) {
    std::string bytes(rest_.substr(0, most));
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  template <typename Plain>
  Plain Take() {
    Plain value{};
    const std::string bytes = Bytes(sizeof(value));
    std::memcpy(static_cast<void*>(&value), bytes.data(), bytes.size());
    return value;
  }

  uint8_t Below(int bound) { return Take<uint8_t>() % bound; }

  uint64_t Number() {
    const auto first = Take<uint8_t>();
    if (first < 160) return first % 8;
    if (first < 224) return uint64_t{1} << (first - 160);
    if (first < 232) return UINT64_MAX - (first - 224);
    return first < 248 ? Take<uint16_t>() : Take<uint64_t>();
  }

  // One end of a transfer.
  test::Words Selection() {
    test::Words words;
    for (int parts = 1 + Below(16) / 14; parts > 0; --parts) {
      const ipc::PartHeader header{.kind = static_cast<ipc::PartKind>(1 + Below(49) / 16),
                                   .flags = Below(4),
                                   .cache = Number(),
                                   .first_tensor = static_cast<uint32_t>(Number()),
                                   .tensor_count = static_cast<uint32_t>(Number()),
                                   .offset = Number(),
                                   .length = Number(),
                                   .stride = Number(),
                                   .rows = {AnyRows(), AnyRows()}};
      test::Words list(Below(6));
      std::ranges::generate(list, [this] { return Number(); });
      const test::Words part = test::EncodePart(header, list);
      words.insert(words.end(), part.begin(), part.end());
    }
    if (Below(32) == 31) words[Below(words.size())] = Number();
    return words;
  }

  // Sets one field of each oneof, and most of the others.
  void Fill(google::protobuf::Message& message) {
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    for (int index = 0; index < type.real_oneof_decl_count(); ++index) {
      const google::protobuf::OneofDescriptor& oneof = *type.oneof_decl(index);
      Set(message, *oneof.field(Below(oneof.field_count())));
    }
    for (int index = 0; index < type.field_count(); ++index) {
      const google::protobuf::FieldDescriptor& field = *type.field(index);
      if (field.real_containing_oneof() != nullptr) continue;
      int count = field.is_repeated() ? Below(4) : 1;
      if (field.has_optional_keyword()) count = Below(2);
      for (; count > 0; --count) Set(message, field);
    }
  }

 private:
  ipc::Rows AnyRows() { return Below(4) != 3 ? ipc::Rows() : ipc::Rows{Number(), Number()}; }

  std::string Text() {
    constexpr std::array kKnown = {"",
                                   "0",
                                   "key",
                                   "tcp",
                                   "203.0.113.1:26000",
                                   "203.0.113.1:26002",
                                   "203.0.113.2:26001",
                                   "203.0.113.2:2509",
                                   "192.0.2.1"};
    const uint8_t choice = Below(kKnown.size() + 2);
    if (choice < kKnown.size()) return kKnown.at(choice);
    // Protobuf itself refuses a string that is not UTF-8.
    std::string text = Bytes(Below(40));
    for (char& letter : text) letter &= 0x7f;
    return text;
  }

  void Set(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field) {
    using Field = google::protobuf::FieldDescriptor;
    const google::protobuf::Reflection& access = *message.GetReflection();
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return Fill(field.is_repeated() ? *access.AddMessage(&message, &field)
                                        : *access.MutableMessage(&message, &field));
      case Field::CPPTYPE_STRING:
        return field.is_repeated() ? access.AddString(&message, &field, Text())
                                   : access.SetString(&message, &field, Text());
      case Field::CPPTYPE_UINT64:
        return field.is_repeated() ? access.AddUInt64(&message, &field, Number())
                                   : access.SetUInt64(&message, &field, Number());
      case Field::CPPTYPE_UINT32:
        return field.is_repeated()
                   ? access.AddUInt32(&message, &field, static_cast<uint32_t>(Number()))
                   : access.SetUInt32(&message, &field, static_cast<uint32_t>(Number()));
      case Field::CPPTYPE_INT32:
        return field.is_repeated()
                   ? access.AddInt32(&message, &field, static_cast<int32_t>(Number()))
                   : access.SetInt32(&message, &field, static_cast<int32_t>(Number()));
      default:
        return;
    }
  }

  absl::string_view rest_;
};

}  // namespace npulink::fuzz

#endif  // NPULINK_TESTS_FUZZ_INPUT_H_
