// Reads the nodes, items and protocol of a numa_config.json that is strict JSON.

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "config/cluster.h"

namespace npulink::config {
namespace {

constexpr size_t kMaxFileMiB = 16;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  const std::unique_ptr<FILE, decltype(&fclose)> file(fopen(path.c_str(), "re"), &fclose);
  if (!file) return absl::ErrnoToStatus(errno, "cannot open " + path);
  std::string text;
  std::array<char, 65536> buffer;
  while (const size_t bytes = fread(buffer.data(), 1, buffer.size(), file.get())) {
    text.append(buffer.data(), bytes);
    if (text.size() > kMaxFileMiB << 20) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": larger than the limit of ", kMaxFileMiB, " MiB"));
    }
  }
  if (ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, "cannot read " + path);
  return text;
}

// A place in the document, which may be empty. The first complaint is kept in `error`, and a value
// that is refused reads as a default, so that the caller checks once, at the end.
class Field {
 public:
  Field(const rapidjson::Value* value, std::string path, std::string* error)
      : value_(value), path_(std::move(path)), error_(error) {}

  bool present() const { return value_ != nullptr && !value_->IsNull(); }

  bool Expect(bool holds, absl::string_view expected) const {
    if (!holds && error_->empty()) {
      *error_ = absl::StrCat(path_.empty() ? "top level" : path_, present() ? ": " : ": missing; ",
                             "expected ", expected);
    }
    return holds;
  }

  Field operator[](const char* key) const {
    const rapidjson::Value* member = nullptr;
    if (present() && Expect(value_->IsObject(), "an object")) {
      const auto found = value_->FindMember(key);
      if (found != value_->MemberEnd()) member = &found->value;
    }
    return {member, absl::StrCat(path_, path_.empty() ? "" : ".", key), error_};
  }

  std::vector<Field> Elements() const {
    std::vector<Field> elements;
    if (!Expect(present() && value_->IsArray(), "an array")) return elements;
    for (const rapidjson::Value& element : value_->GetArray()) {
      elements.emplace_back(&element, absl::StrCat(path_, "[", elements.size(), "]"), error_);
    }
    return elements;
  }

  int Integer(int min = 0, int max = std::numeric_limits<int>::max()) const {
    const bool valid =
        present() && value_->IsInt() && value_->GetInt() >= min && value_->GetInt() <= max;
    return Expect(valid, absl::StrCat("an integer in ", min, "..", max)) ? value_->GetInt() : min;
  }

  bool Boolean() const {
    return Expect(present() && value_->IsBool(), "true or false") && value_->GetBool();
  }

  absl::string_view Text() const {
    if (!Expect(present() && value_->IsString(), "a string")) return "";
    return absl::StripAsciiWhitespace({value_->GetString(), value_->GetStringLength()});
  }

  IpAddress Address() const {
    const std::optional<IpAddress> address = IpAddress::Parse(Text());
    Expect(address && !address->is_wildcard(), "the numeric IPv4 or IPv6 address of a host");
    return address.value_or(IpAddress());
  }

 private:
  const rapidjson::Value* value_;
  std::string path_;
  std::string* error_;
};

Node ReadNode(const Field& field) {
  Node node{
      .node_id = field["node_id"].Integer(),
      .control = HostPort{.ip = field["ipaddr"].Address(),
                          .port = static_cast<uint16_t>(field["port"].Integer(1, 65535))},
      .is_local = field["is_local"].present() && field["is_local"].Boolean(),
  };
  std::set<int> item_ids;
  for (const Field& entry : field["item_list"].Elements()) {
    Item item{.item_id = entry["item_id"].Integer()};
    entry["item_id"].Expect(item_ids.insert(item.item_id).second, "an id unique in its node");
    item.device_id = entry["device_id"].present() ? entry["device_id"].Integer() : item.item_id;
    if (entry["ipaddr"].present()) item.address = entry["ipaddr"].Address();
    node.items.push_back(item);
  }
  return node;
}

// The name may be followed by a rate, as in "RDMA:200Gb".
Protocol ReadProtocol(const Field& field) {
  const absl::string_view text = field.Text();
  const std::string name = absl::AsciiStrToUpper(text.substr(0, text.find(':')));
  field.Expect(name == "TCP" || name == "RDMA" || name == "ROCE", "RDMA or TCP");
  return name == "TCP" ? Protocol::kTcp : Protocol::kRdma;
}

Description ReadDescription(const Field& root) {
  Description description;
  std::set<int> ids;
  std::set<std::optional<HostPort>> addresses;
  bool has_local = false;
  for (const Field& cluster : root["cluster"].Elements()) {
    for (const Field& entry : cluster["cluster_nodes"].Elements()) {
      const Node& node = description.nodes.emplace_back(ReadNode(entry));
      entry["node_id"].Expect(ids.insert(node.node_id).second, "an id that no other node has");
      entry["port"].Expect(addresses.insert(node.control).second,
                           "an address and port that no other node has");
      entry["is_local"].Expect(!node.is_local || !std::exchange(has_local, true),
                               "true on one node at most");
    }
    const Field protocol = cluster["nodes_topology"]["protocol"];
    if (protocol.present()) description.protocol = ReadProtocol(protocol);
  }
  root["cluster"].Expect(!description.nodes.empty(), "at least one node");
  return description;
}

}  // namespace

absl::StatusOr<Description> Description::Load(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadText(path);
  if (!text.ok()) return text.status();

  rapidjson::Document document;
  document.Parse<rapidjson::kParseIterativeFlag>(text->data(), text->size());
  if (document.HasParseError()) {
    const auto line = 1 + std::count(text->data(), text->data() + document.GetErrorOffset(), '\n');
    return absl::InvalidArgumentError(
        absl::StrCat(path, ":", line,
                     ": syntax error: ", rapidjson::GetParseError_En(document.GetParseError())));
  }

  std::string error;
  Description description = ReadDescription(Field(&document, "", &error));
  if (!error.empty()) return absl::InvalidArgumentError(absl::StrCat(path, ": ", error));
  return description;
}

}  // namespace npulink::config
