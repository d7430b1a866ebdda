// Reads and writes the settings file, which docs/daemon.md describes.

#ifndef NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_
#define NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "daemon/tenant/tenants.h"

namespace npulink::daemon {

// A flag takes a list with commas between its entries, or this word for one that has none.
inline constexpr char kEmptyList[] = "none";

// A flag, as the file spells it.
struct SettingKey {
  enum class Type : uint8_t { kSwitch, kText, kNumber, kPath, kList };

  std::string name;
  Type type = Type::kText;
};

// Gets a key's index, and its value as the command line would give it. An error says what the value
// must be. A switch that is false is not passed on.
using SetByKey = absl::FunctionRef<absl::Status(size_t, const std::string&)>;

// Logs each problem with its line and column. It may look users up by name, which can be slow.
absl::StatusOr<Tenancy> ReadSettingsFile(const std::string& path,
                                         const std::vector<SettingKey>& keys, SetByKey set);

// Each value is as the command line would give it, and absent if the flag would be.
std::string WriteSettingsFile(
    const std::vector<std::pair<SettingKey, std::optional<std::string>>>& values,
    const Tenancy& tenancy);

}  // namespace npulink::daemon

#endif  // NPULINK_DAEMON_SETTINGS_SETTINGS_FILE_H_
