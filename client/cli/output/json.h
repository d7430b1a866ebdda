// Output for programs.

#ifndef NPULINK_CLIENT_CLI_OUTPUT_JSON_H_
#define NPULINK_CLIENT_CLI_OUTPUT_JSON_H_

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include "absl/functional/function_ref.h"

namespace google::protobuf {
class Message;
}

namespace npulink::cli {

// It writes ASCII, so that the output is safe on a terminal too.
using JsonWriter =
    rapidjson::PrettyWriter<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>>;

// Prints the one value that `write` writes.
void PrintJson(absl::FunctionRef<void(JsonWriter&)> write);

// Every field, under its name in the .proto file. Unlike Protobuf's own JSON, it writes 64-bit
// integers as numbers.
void WriteMessage(const google::protobuf::Message& message, JsonWriter& json);
// The same, into an object that is already open.
void WriteFields(const google::protobuf::Message& message, JsonWriter& json);

// Prints the messages of all the lists as one array.
template <typename... Lists>
void PrintJsonArray(const Lists&... lists) {
  PrintJson([&](JsonWriter& json) {
    json.StartArray();
    for (const auto* list : {&lists...}) {
      for (const auto& message : *list) WriteMessage(message, json);
    }
    json.EndArray();
  });
}

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_OUTPUT_JSON_H_
