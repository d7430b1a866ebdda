// Reads the settings file, which docs/settings.md describes.

#ifndef NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_
#define NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

// A flag takes a list with commas between its entries, or this word for one that has none.
inline constexpr char kEmptyList[] = "none";

// A flag, as the file spells it.
struct SettingKey {
  enum class Type : uint8_t { kSwitch, kText, kPath, kList };

  std::string name;
  Type type = Type::kText;
};

// Gets a key's index, and its value as the command line would give it. An error says what the value
// must be. A switch that is false is not passed on.
using SetByKey = absl::FunctionRef<absl::Status(size_t, const std::string&)>;

// Logs each problem with its line and column. It may look users up by name, which can be slow.
absl::StatusOr<Tenancy> ReadSettingsFile(const std::string& path,
                                         const std::vector<SettingKey>& keys, SetByKey set);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_
