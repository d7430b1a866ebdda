// This part of the settings file writes one.

#include <filesystem>

#include "absl/strings/str_split.h"
#include "config/json_output.h"
#include "daemon/settings/settings_file.h"
#include "proto/base/text.h"

namespace npulink::daemon {
namespace {

void WriteSetting(const SettingKey& key, const std::optional<std::string>& value,
                  config::JsonOutput& json) {
  using enum SettingKey::Type;
  if (key.type == kSwitch) return json.Raw(key.name, value ? "true" : "false");
  if (!value || key.type == kNumber) return json.Raw(key.name, value.value_or("null"));
  if (key.type != kList) {
    std::error_code ignored;
    return json.Text(
        key.name,
        base::Printable(key.type == kPath ? std::filesystem::absolute(*value, ignored).string()
                                          : *value));
  }
  json.Array(key.name, [&] {
    if (*value == kEmptyList) return;
    for (const absl::string_view entry : absl::StrSplit(*value, ','))
      json.Text("", base::Printable(entry));
  });
}

void WriteLimits(const Limits& limits, config::JsonOutput& json) {
  json.Object("quotas", [&] {
    for (size_t i = 0; i < limits.size(); ++i) {
      limits[i] == kUnlimited ? json.Text(kQuotaNames[i], "unlimited")
                              : json.Number(kQuotaNames[i], static_cast<int64_t>(limits[i]));
    }
  });
}

}  // namespace

std::string WriteSettingsFile(
    const std::vector<std::pair<SettingKey, std::optional<std::string>>>& values,
    const Tenancy& tenancy) {
  config::JsonOutput json;
  for (const auto& [key, value] : values) WriteSetting(key, value, json);
  WriteLimits(tenancy.defaults, json);
  std::map<std::string, std::vector<uid_t>> users;
  for (const auto& [user, tenant] : tenancy.members) users[tenant].push_back(user);
  json.Object("tenants", [&] {
    for (const auto& tenant : tenancy.limits) {
      json.Object(tenant.first, [&] {
        json.Array("users", [&] {
          for (const uid_t user : users[tenant.first]) json.Number("", user);
        });
        WriteLimits(tenant.second, json);
      });
    }
  });
  return json.Finish();
}

}  // namespace npulink::daemon
