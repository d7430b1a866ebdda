#include "client/cann/hixl/options.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cann/common/option_text.h"
#include "hixl/hixl_types.h"
#include "proto/base/status_macros.h"
#include "proto/base/text.h"

namespace npulink::hixl {
namespace {

using cann::BadOption;
using cann::ParseDigits;
using Json = rapidjson::Value;

constexpr size_t kMaxJsonBytes = 1 << 20;

struct Bounds {
  const char* key;
  uint32_t least;
  uint32_t most;
};

constexpr Bounds kThreads = {"connect_pool.thread_num", 1, 64};
constexpr Bounds kQueueCapacity = {"connect_pool.task_queue_capacity", 1, 65535};
constexpr Bounds kUnusedNumbers[] = {
    {"comm_resource_config.listen_port", 1, 65535},
    {"comm_resource_config.qos", 0, 7},
    {"comm_resource_config.max_active_channels", 1, UINT32_MAX},
    {"channel_pool.max_channel", 1, 512},
    {"fabric_memory.max_capacity", 1, 1024},
    {"fabric_memory.start_address", 0, 1024},
    {"fabric_memory.task_stream_num", 1, 8},
};
constexpr absl::string_view kProtocols[] = {"roce:device",  "roce:host",   "ub_ctp:device",
                                            "ub_ctp:host",  "hccs:device", "uboe:device",
                                            "ub_rtp:device"};

absl::StatusOr<uint32_t> NumberWithin(const Bounds& bounds, absl::string_view text) {
  const std::optional<uint32_t> number = ParseDigits<uint32_t>(text);
  if (number && *number >= bounds.least && *number <= bounds.most) return *number;
  return BadOption(bounds.key, text,
                   absl::StrCat("a number from ", bounds.least, " to ", bounds.most));
}

absl::Status ParseObject(absl::string_view key, absl::string_view text, rapidjson::Document& out) {
  if (text.size() > kMaxJsonBytes) return BadOption(key, text, "at most 1 MiB long");
  out.Parse<rapidjson::kParseIterativeFlag>(text.data(), text.size());
  if (out.HasParseError()) {
    return BadOption(key, text,
                     absl::StrCat("JSON, and fails at byte ", out.GetErrorOffset(), ": ",
                                  rapidjson::GetParseError_En(out.GetParseError())));
  }
  return out.IsObject() ? absl::OkStatus() : BadOption(key, text, "a JSON object");
}

// Numbers may be given as strings, so every value is read from its text.
std::string TextOf(const Json& value) {
  if (value.IsString()) return {value.GetString(), value.GetStringLength()};
  if (value.IsBool()) return value.GetBool() ? "true" : "false";
  if (value.IsInt64()) return absl::StrCat(value.GetInt64());
  if (value.IsNumber()) return absl::StrCat(value.GetDouble());
  return value.IsNull() ? "null" : value.IsArray() ? "[...]" : "{...}";
}

std::optional<std::string> TextAt(const Json& config, const char* key) {
  const auto member = config.FindMember(key);
  if (member == config.MemberEnd()) return std::nullopt;
  return TextOf(member->value);
}

absl::Status CheckCommRes(absl::string_view key, absl::string_view text) {
  rapidjson::Document resources;
  RETURN_IF_ERROR(ParseObject(key, text, resources));
  const std::string version = TextAt(resources, "version").value_or("1.3");
  if (version == "1" || version == "1.0" || version == "1.2" || version == "1.3")
    return absl::OkStatus();
  return BadOption(absl::StrCat(key, "'s version"), version, "1.0, 1.2 or 1.3");
}

absl::StatusOr<size_t> NumberAt(const Json& config, const Bounds& bounds, size_t absent) {
  const std::optional<std::string> text = TextAt(config, bounds.key);
  if (!text) return absent;
  return NumberWithin(bounds, *text);
}

absl::Status CheckProtocols(const Json& config) {
  const char* const key = "comm_resource_config.protocol_desc";
  const auto check = [&](const Json& item) {
    const std::string text = TextOf(item);
    if (std::count(std::begin(kProtocols), std::end(kProtocols), text) > 0) return absl::OkStatus();
    return BadOption(key, text, absl::StrCat("among ", absl::StrJoin(kProtocols, ", ")));
  };
  const auto member = config.FindMember(key);
  if (member == config.MemberEnd()) return absl::OkStatus();
  if (!member->value.IsArray()) return check(member->value);
  for (const Json& item : member->value.GetArray()) RETURN_IF_ERROR(check(item));
  return absl::OkStatus();
}

absl::StatusOr<bool> HasChannelPool(const Json& config) {
  const std::optional<std::string> low_text = TextAt(config, "channel_pool.low_waterline");
  const std::optional<std::string> high_text = TextAt(config, "channel_pool.high_waterline");
  if (!low_text && !high_text) return false;
  double low = 0;
  double high = 0;
  if (low_text && high_text && absl::SimpleAtod(*low_text, &low) &&
      absl::SimpleAtod(*high_text, &high) && 0 < low && low < high && high < 1) {
    return true;
  }
  return absl::InvalidArgumentError(
      "options channel_pool.low_waterline and channel_pool.high_waterline must both be given, with "
      "0 < low < high < 1");
}

absl::Status CheckCommResFile(const Json& config) {
  const char* const key = "local_comm_res_path";
  const std::string path = TextAt(config, key).value_or("");
  if (path.empty()) return absl::OkStatus();
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  std::string text(error || size > kMaxJsonBytes ? 0 : size, '\0');
  if (text.empty() || !std::ifstream(path).read(text.data(), std::ssize(text))) {
    return BadOption(key, path, "a readable JSON file of at most 1 MiB");
  }
  return CheckCommRes(absl::StrCat(key, "'s file"), text);
}

absl::Status ApplyResourceConfig(absl::string_view text, bool has_comm_res, Settings& settings) {
  rapidjson::Document config;
  RETURN_IF_ERROR(ParseObject(::hixl::OPTION_GLOBAL_RESOURCE_CONFIG, text, config));
  ASSIGN_OR_RETURN(settings.connect_threads, NumberAt(config, kThreads, settings.connect_threads));
  ASSIGN_OR_RETURN(settings.connect_queue_capacity,
                   NumberAt(config, kQueueCapacity, settings.connect_queue_capacity));
  ASSIGN_OR_RETURN(const bool pooled, HasChannelPool(config));
  settings.auto_connect |= pooled;

  for (const Bounds& bounds : kUnusedNumbers) RETURN_IF_ERROR(NumberAt(config, bounds, 0).status());
  const char* const unfold_key = "fabric_memory.enable_aicpu_unfold";
  const std::string unfold = TextAt(config, unfold_key).value_or("true");
  if (bool unused = false; !absl::SimpleAtob(unfold, &unused)) {
    return BadOption(unfold_key, unfold, "true or false");
  }
  RETURN_IF_ERROR(CheckProtocols(config));
  return has_comm_res ? absl::OkStatus() : CheckCommResFile(config);
}

absl::StatusOr<bool> HasBufferPool(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> fields =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::optional<uint32_t> count = ParseDigits<uint32_t>(fields.first);
  const std::optional<uint32_t> size = ParseDigits<uint32_t>(fields.second);
  if (count && size && (*count > 0) == (*size > 0)) return *count > 0;
  return BadOption(::hixl::OPTION_BUFFER_POOL, text, "count:MiB, both above 0, or 0:0");
}

// The key without `adxl.`, if it is one of those that may have it.
absl::string_view PlainKey(absl::string_view key) {
  for (const char* plain : {::hixl::OPTION_BUFFER_POOL, ::hixl::OPTION_LOCAL_COMM_RES,
                            ::hixl::OPTION_RDMA_SERVICE_LEVEL, ::hixl::OPTION_RDMA_TRAFFIC_CLASS}) {
    if (key == absl::StrCat("adxl.", plain)) return plain;
  }
  return key;
}

absl::Status CheckUnusedOption(absl::string_view key, absl::string_view value) {
  if (key == ::hixl::OPTION_ENABLE_USE_FABRIC_MEM) {
    return NumberWithin({::hixl::OPTION_ENABLE_USE_FABRIC_MEM, 0, 1}, value).status();
  }
  if (key == ::hixl::OPTION_RDMA_SERVICE_LEVEL) {
    return NumberWithin({::hixl::OPTION_RDMA_SERVICE_LEVEL, 0, 7}, value).status();
  }
  if (key == ::hixl::OPTION_RDMA_TRAFFIC_CLASS) {
    const std::optional<uint8_t> traffic_class = ParseDigits<uint8_t>(value);
    if (traffic_class && *traffic_class % 4 == 0) return absl::OkStatus();
    return BadOption(key, value, "a multiple of 4 from 0 to 252");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no option ", base::Quote(key),
                   "; hixl/hixl_types.h names them, as OPTION_ constants"));
}

}  // namespace

absl::StatusOr<Settings> ParseSettings(absl::string_view engine, const Options& options) {
  Settings settings;
  ASSIGN_OR_RETURN(settings.listen_name, ListenNameOf(engine));
  absl::string_view resource_config;
  bool has_comm_res = false;
  for (const auto& option : options) {
    const absl::string_view key = PlainKey(cann::View(option.first));
    const absl::string_view value = cann::View(option.second);
    if (key == ::hixl::OPTION_AUTO_CONNECT) {
      ASSIGN_OR_RETURN(const uint32_t on, NumberWithin({::hixl::OPTION_AUTO_CONNECT, 0, 1}, value));
      settings.auto_connect = on == 1;
    } else if (key == ::hixl::OPTION_BUFFER_POOL) {
      ASSIGN_OR_RETURN(settings.stage_unregistered, HasBufferPool(value));
      settings.serve_unregistered = settings.stage_unregistered;
    } else if (key == ::hixl::OPTION_GLOBAL_RESOURCE_CONFIG) {
      resource_config = value;
    } else if (key == ::hixl::OPTION_LOCAL_COMM_RES) {
      if (value.empty()) continue;
      RETURN_IF_ERROR(CheckCommRes(key, value));
      has_comm_res = true;
    } else {
      RETURN_IF_ERROR(CheckUnusedOption(key, value));
    }
  }
  if (!resource_config.empty()) {
    RETURN_IF_ERROR(ApplyResourceConfig(resource_config, has_comm_res, settings));
  }
  return settings;
}

absl::StatusOr<std::string> ListenNameOf(absl::string_view engine) {
  if (cann::IsHost(engine)) return std::string();
  if (const size_t colon = engine.rfind(':'); colon != absl::string_view::npos) {
    const absl::string_view host = engine.substr(0, colon);
    absl::string_view digits = engine.substr(colon + 1);
    const bool negative = absl::ConsumePrefix(&digits, "-");
    const std::optional<uint16_t> port = ParseDigits<uint16_t>(digits);
    if (cann::IsHost(host) && port) {
      return negative || *port == 0 ? std::string() : absl::StrCat(host, ":", *port);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the engine name ", base::Quote(engine),
                   " is not ip, ip:port, [ipv6] or [ipv6]:port, with a numeric address"));
}

}  // namespace npulink::hixl
