#include "daemon/settings/settings_file.h"

#include <pwd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "config/fields.h"
#include "config/grammar.h"
#include "config/reader.h"
#include "daemon/settings/diagnostics.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

using config::JsonValue;
using config::Report;

constexpr size_t kMaxTenantNameBytes = 32;
// Each may be a look-up over the network.
constexpr size_t kMaxListedUsers = 4096;
// The last number means no user.
constexpr uint64_t kMaxUserId = UINT32_MAX - 1;

// The members of an object, in file order. A repeated key is an error.
std::vector<const JsonValue*> MembersOf(Report& report, const JsonValue* object) {
  if (config::ReadObject(report, object) == nullptr) return {};
  std::vector<const JsonValue*> members;
  std::map<absl::string_view, const JsonValue*> seen;
  for (const JsonValue& member : *object) {
    const auto [first, is_new] = seen.emplace(member.key().text(), &member);
    if (is_new) {
      members.push_back(&member);
    } else {
      report.Error(member.key(), "the key is given twice, first on line ",
                   first->second->key().place().position.line, "; remove one");
    }
  }
  return members;
}

std::string AdviceOnKey(absl::string_view written, absl::Span<const absl::string_view> keys) {
  const auto distance = [written](absl::string_view key) {
    const size_t miss = config::NearMiss(config::Trim(written), key);
    return miss == 0 ? SIZE_MAX : miss;
  };
  const absl::string_view nearest = *std::ranges::min_element(keys, {}, distance);
  return distance(nearest) == SIZE_MAX ? absl::StrCat("the keys are ", absl::StrJoin(keys, ", "))
                                       : absl::StrCat("did you mean \"", nearest, "\"?");
}

// The value of each key, or null. Unlike config::Fields it refuses other keys, since a slip here
// would lift a quota.
std::vector<const JsonValue*> ValuesOf(Report& report, const JsonValue* object,
                                       absl::Span<const absl::string_view> keys) {
  std::vector<const JsonValue*> values(keys.size());
  for (const JsonValue* member : MembersOf(report, object)) {
    const absl::string_view written = member->key().text();
    const auto* key = std::ranges::find(keys, written);
    if (key == keys.end()) {
      report.Error(member->key(), "unknown key; ", [&] { return AdviceOnKey(written, keys); });
    } else if (!member->is_null()) {
      values[key - keys.begin()] = member;
    }
  }
  return values;
}

std::optional<uint64_t> ReadLimit(Report& report, const JsonValue& value, bool bytes) {
  const absl::string_view text = config::Trim(value.text());
  if (absl::EqualsIgnoreCase(text, "unlimited")) return kUnlimited;
  if (!value.is_string() || (!text.empty() && std::ranges::all_of(text, absl::ascii_isdigit))) {
    return config::ReadInteger(report, &value, 0, kUnlimited);
  }
  if (const auto size = config::ParseSize(text); bytes && size) {
    return std::min(size->value, kUnlimited);
  }
  report.Error(value, "expected ", bytes ? "bytes, a size such as \"64GiB\"," : "a number",
               " or \"unlimited\", not ", value.Describe());
  return std::nullopt;
}

Limits ReadLimits(Report& report, const JsonValue* object, Limits limits) {
  const std::vector<const JsonValue*> values = ValuesOf(report, object, kQuotaNames);
  for (size_t i = 0; i < limits.size(); ++i) {
    if (values[i] == nullptr) continue;
    limits[i] = ReadLimit(report, *values[i], Quota(i) == Quota::kMemory).value_or(limits[i]);
  }
  return limits;
}

bool IsLine(absl::string_view text) {
  return !text.empty() && std::ranges::none_of(text, absl::ascii_iscntrl);
}

std::optional<uid_t> ReadUser(Report& report, const JsonValue& value) {
  const std::string name(config::Trim(value.text()));
  if (value.type() != JsonValue::Type::kNumber && !(value.is_string() && IsLine(name))) {
    report.Error(value, "expected a user's name or id, not ", value.Describe());
    return std::nullopt;
  }
  if (!value.is_string() || std::ranges::all_of(name, absl::ascii_isdigit)) {
    return config::ReadInteger(report, &value, 0, kMaxUserId, config::Quoted::kUsual);
  }
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> strings(size_t{1} << 16);
  getpwnam_r(name.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found != nullptr) return entry.pw_uid;
  // One file serves a fleet, and not every user has an account on every node.
  report.Warn(value, "this node has no user ", value.Describe(), "; skipped");
  return std::nullopt;
}

bool IsTenantName(absl::string_view name) {
  return !name.empty() && name.size() <= kMaxTenantNameBytes && absl::ascii_isalpha(name[0]) &&
         std::ranges::all_of(name,
                             [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

void ReadMembers(Report& report, const JsonValue& users, const std::string& tenant,
                 Tenancy& tenancy) {
  for (const JsonValue& listed : users) {
    const std::optional<uid_t> user = ReadUser(report, listed);
    if (!user) continue;
    const std::string& first = tenancy.members.emplace(*user, tenant).first->second;
    if (first == tenant) continue;
    report.Error(listed, "user ", *user, " is in the tenant ", base::Quote(first),
                 " already, and can be in only one");
  }
}

Tenancy ReadTenancy(Report& report, const JsonValue* quotas, const JsonValue* tenants) {
  Tenancy tenancy;
  tenancy.defaults = ReadLimits(report, quotas, tenancy.defaults);
  size_t listed = 0;
  for (const JsonValue* tenant : MembersOf(report, tenants)) {
    const std::string name(tenant->key().text());
    if (!IsTenantName(name)) {
      report.Error(tenant->key(), "a tenant's name is a letter and then letters, digits, - or _, ",
                   "at most ", kMaxTenantNameBytes, " in all");
    }
    if (config::ReadObject(report, tenant) == nullptr) continue;
    const std::vector<const JsonValue*> values = ValuesOf(report, tenant, {"users", "quotas"});
    tenancy.limits[name] = ReadLimits(report, values[1], tenancy.defaults);
    const JsonValue* users = values[0];
    if (users == nullptr || !users->is_array()) {
      report.Error(users == nullptr ? *tenant : *users,
                   "a tenant needs \"users\", an array of names and ids");
    } else if (listed += users->size(); listed > kMaxListedUsers) {
      report.Error(*users, "the tenants may list ", kMaxListedUsers, " users in all");
    } else {
      ReadMembers(report, *users, name, tenancy);
    }
  }
  return tenancy;
}

// None if there is nothing to set.
std::optional<std::string> ReadFlagValue(Report& report, const JsonValue& value,
                                         SettingKey::Type type, const std::string& file) {
  if (type == SettingKey::Type::kSwitch) {
    return config::ReadBoolean(report, &value).value_or(false) ? std::optional("") : std::nullopt;
  }
  if (type == SettingKey::Type::kList && value.is_array()) {
    std::vector<std::string> entries;
    for (const JsonValue& entry : value) {
      std::optional<std::string> text = ReadFlagValue(report, entry, SettingKey::Type::kText, file);
      if (!text) return std::nullopt;
      entries.push_back(*std::move(text));
    }
    return entries.empty() ? kEmptyList : absl::StrJoin(entries, ",");
  }
  const bool is_path = type == SettingKey::Type::kPath;
  const bool is_number = value.type() == JsonValue::Type::kNumber;
  const std::string text(config::Trim(value.text()));
  if (!(value.is_string() || (is_number && !is_path)) || !IsLine(text)) {
    report.Error(value, "expected ", is_path ? "a path" : "a number or a line of text", ", not ",
                 value.Describe());
    return std::nullopt;
  }
  if (is_number) {
    const std::optional<uint64_t> number = config::ReadInteger(report, &value, 0, UINT64_MAX);
    return number ? std::optional(absl::StrCat(*number)) : std::nullopt;
  }
  return is_path ? (std::filesystem::path(file).parent_path() / text).string() : text;
}

config::Reading<Tenancy> ParseSettings(absl::string_view bytes, const std::string& file,
                                       const std::vector<SettingKey>& keys, SetByKey set) {
  Report report(bytes, file);
  const std::optional<config::JsonTree> tree = config::JsonTree::Parse(report);
  if (!tree) return report.Refuse<Tenancy>();
  std::vector<absl::string_view> names;
  names.reserve(keys.size() + 3);
  for (const SettingKey& key : keys) names.emplace_back(key.name);
  names.insert(names.end(), {"quotas", "tenants", "$schema"});
  const std::vector<const JsonValue*> values = ValuesOf(report, &tree->root(), names);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (values[i] == nullptr) continue;
    const std::optional<std::string> text = ReadFlagValue(report, *values[i], keys[i].type, file);
    if (const absl::Status bad = text ? set(i, *text) : absl::OkStatus(); !bad.ok()) {
      report.Error(*values[i], "expected ", bad.message(), ", not ", values[i]->Describe());
    }
  }
  return report.Finish(ReadTenancy(report, values[keys.size()], values[keys.size() + 1]));
}

}  // namespace

absl::StatusOr<Tenancy> ReadSettingsFile(const std::string& path,
                                         const std::vector<SettingKey>& keys, SetByKey set) {
  config::Reading<std::string> bytes = config::LoadBytes(path);
  config::Reading<Tenancy> reading =
      bytes.value ? ParseSettings(*bytes.value, path, keys, set)
                  : config::Reading<Tenancy>{std::nullopt, std::move(bytes.diagnostics)};
  LogDiagnostics(std::move(reading.diagnostics), "mend these to see them");
  if (reading.value) return *std::move(reading.value);
  return absl::InvalidArgumentError(absl::StrCat("the settings in ", path, " cannot be used"));
}

}  // namespace npulink::daemon
