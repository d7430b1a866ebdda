// A description that draws no warning, for tests to change one thing in.

#ifndef NPULINK_TESTS_UNIT_CONFIG_SAMPLE_H_
#define NPULINK_TESTS_UNIT_CONFIG_SAMPLE_H_

#include <string>
#include <utility>
#include <vector>

#include "config/reader.h"

namespace npulink::config {

// Each replaces the first occurrence of a text, which must exist.
using Edits = std::vector<std::pair<std::string, std::string>>;

std::string Sample(const Edits& edits = {});
std::string Edited(std::string text, const Edits& edits);

// The diagnostics, one a line.
std::string Said(const Reading<Description>& reading);

// It must load, and come back the same from FormatDescription.
Description Loaded(const std::string& text);
// And draw no warning.
Description LoadedQuietly(const std::string& text);
// And draw a warning that holds `words`.
Description LoadedWithWarning(const std::string& text, const std::string& words);

// It must have one error, which holds `words` and stands at the ^ that is taken out of `marked`.
void CheckRefused(std::string marked, const std::string& words);

}  // namespace npulink::config

#endif  // NPULINK_TESTS_UNIT_CONFIG_SAMPLE_H_
