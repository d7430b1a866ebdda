// What `npulink doctor` has found so far.

#ifndef NPULINK_CLIENT_CLI_DOCTOR_FINDINGS_H_
#define NPULINK_CLIENT_CLI_DOCTOR_FINDINGS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/output/json.h"

namespace npulink::cli {

class Findings {
 public:
  enum class Result : uint8_t { kOk, kWarning, kFailed };

  // If `shown`, each goes to standard output at once, since the next may take a while.
  explicit Findings(bool shown) : shown_(shown) {}

  void Pass(const char* check, std::string detail) {
    Add(Result::kOk, check, std::move(detail), "");
  }
  void Warn(const char* check, std::string detail, std::string fix) {
    Add(Result::kWarning, check, std::move(detail), std::move(fix));
  }
  void Fail(const char* check, std::string detail, std::string fix) {
    Add(Result::kFailed, check, std::move(detail), std::move(fix));
  }
  void Add(Result result, const char* check, std::string detail, std::string fix);
  // A further line of the latest finding, which has no fix.
  void Continue(const std::string& detail);

  size_t Count(Result result) const;
  // As an array.
  void Write(JsonWriter& json) const;

 private:
  struct Finding {
    Result result;
    const char* check;
    std::string detail;
    std::string fix;
  };

  const bool shown_;
  std::vector<Finding> findings_;
};

}  // namespace npulink::cli

#endif  // NPULINK_CLIENT_CLI_DOCTOR_FINDINGS_H_
