#include "client/cli/output/json.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <iostream>

namespace npulink::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// `index` counts only for a repeated field.
void WriteValue(const Message& message, const FieldDescriptor* field, int index, JsonWriter& json) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
#define NPULINK_GET(Type)                                                 \
  (field->is_repeated() ? fields.GetRepeated##Type(message, field, index) \
                        : fields.Get##Type(message, field))
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      json.Int(NPULINK_GET(Int32));
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      json.Int64(NPULINK_GET(Int64));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      json.Uint(NPULINK_GET(UInt32));
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      json.Uint64(NPULINK_GET(UInt64));
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      json.Double(NPULINK_GET(Double));
      break;
    case FieldDescriptor::CPPTYPE_FLOAT:
      json.Double(NPULINK_GET(Float));
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      json.Bool(NPULINK_GET(Bool));
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      json.String(std::string(NPULINK_GET(Enum)->name()));
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      json.String(NPULINK_GET(String));
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      WriteMessage(NPULINK_GET(Message), json);
      break;
  }
#undef NPULINK_GET
}

}  // namespace

void PrintJson(absl::FunctionRef<void(JsonWriter&)> write) {
  rapidjson::StringBuffer text;
  JsonWriter json(text);
  json.SetIndent(' ', 2);
  json.SetMaxDecimalPlaces(6);
  write(json);
  std::cout << text.GetString() << '\n';
}

void WriteMessage(const Message& message, JsonWriter& json) {
  json.StartObject();
  WriteFields(message, json);
  json.EndObject();
}

void WriteFields(const Message& message, JsonWriter& json) {
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* const field = message.GetDescriptor()->field(i);
    json.Key(std::string(field->name()));
    if (!field->is_repeated()) {
      WriteValue(message, field, 0, json);
      continue;
    }
    json.StartArray();
    for (int index = 0; index < message.GetReflection()->FieldSize(message, field); ++index) {
      WriteValue(message, field, index, json);
    }
    json.EndArray();
  }
}

}  // namespace npulink::cli
