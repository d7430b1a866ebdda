// Any bytes are either refused with a clean message, or load, format and read back the same.

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/match.h"
#include "config/reader.h"
#include "config/route.h"
#include "config/text.h"
#include "proto/base/text.h"
#include "tests/fuzz/demand.h"

namespace npulink::config {
namespace {

using fuzz::Demand;

void CheckMessages(const Reading<Description>& reading) {
  bool any_error = false;
  for (const Diagnostic& diagnostic : reading.diagnostics) {
    any_error |= diagnostic.severity == Diagnostic::Severity::kError;
    const std::string text = diagnostic.ToString() + diagnostic.excerpt;
    Demand(base::Printable(text) == text, "messages are printable");
  }
  Demand(any_error != reading.value.has_value(), "there is either an error or a model");
}

void CheckRoutes(const Description& description) {
  const Node& first = description.nodes.front();
  if (first.items.empty()) return;
  const ItemRef from{first, first.items.front().item_id};
  for (const Node& node : description.nodes) {
    for (const Item& item : node.items) {
      const ItemRef to{node, item.item_id};
      Demand(ExplainRoute(description, from, to).route == RouteBetween(description, to, from),
             "routes are symmetric");
    }
  }
}

void CheckFile(absl::string_view bytes) {
  const Reading<Description> reading = ParseDescription(bytes, "f");
  CheckMessages(reading);
  if (!reading.value) return;
  CheckRoutes(*reading.value);

  const Reading<std::string> formatted = FormatDescription(bytes, "f");
  if (!formatted.value) {
    return Demand(absl::StrContains(formatted.diagnostics.front().cause, "the limit is"),
                  "only a limit stops formatting");
  }
  Demand(ParseDescription(*formatted.value, "f").value == reading.value, "the model is kept");
  Demand(FormatDescription(*formatted.value, "f").value == formatted.value, "formatting settles");
}

}  // namespace
}  // namespace npulink::config

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  npulink::config::CheckFile({reinterpret_cast<const char*>(data), size});
  return 0;
}
