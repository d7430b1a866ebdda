#include "client/cann/datadist/codes.h"

#include <optional>

#include "ge/llm_error_codes.h"

namespace npulink::datadist {
namespace {

using Code = absl::StatusCode;

struct Rule {
  // An empty field matches anything.
  std::optional<Step> step;
  std::optional<Code> code;
  ge::Status vendor_code;
};

// The first rule that matches wins.
constexpr Rule kRules[] = {
    {{}, Code::kOk, ge::SUCCESS},
    {{}, Code::kInvalidArgument, ge::LLM_PARAM_INVALID},
    {{}, Code::kOutOfRange, ge::LLM_PARAM_INVALID},
    {{}, Code::kUnimplemented, ge::LLM_FEATURE_NOT_ENABLED},
    {Step::kListen, Code::kFailedPrecondition, ge::LLM_EXIST_LINK},
    {Step::kLink, Code::kAlreadyExists, ge::LLM_ALREADY_LINK},
    {Step::kLink, Code::kDeadlineExceeded, ge::LLM_TIMEOUT},
    {Step::kLink, {}, ge::LLM_LINK_FAILED},
    {Step::kUnlink, {}, ge::LLM_UNLINK_FAILED},
    {Step::kOther, Code::kNotFound, ge::LLM_KV_CACHE_NOT_EXIST},
    {Step::kOther, Code::kFailedPrecondition, ge::LLM_NOT_YET_LINK},
    {Step::kOther, Code::kResourceExhausted, ge::LLM_OUT_OF_MEMORY},
    {Step::kOther, Code::kDeadlineExceeded, ge::LLM_TIMEOUT},
    {Step::kOther, Code::kDataLoss, ge::LLM_WAIT_PROC_TIMEOUT},
};

}  // namespace

ge::Status VendorCode(const absl::Status& status, Step step) {
  for (const Rule& rule : kRules) {
    if (rule.step.value_or(step) == step && rule.code.value_or(status.code()) == status.code()) {
      return rule.vendor_code;
    }
  }
  return ge::FAILED;
}

}  // namespace npulink::datadist
