#include "graph/ascend_string.h"

#include <cstring>
#include <string>
#include <string_view>

namespace ge {
namespace {

std::string_view View(const AscendString& text) { return {text.GetString(), text.GetLength()}; }

}  // namespace

struct AscendString::Text {
  std::string value;
};

AscendString::AscendString(const char* text)
    : AscendString(text, text == nullptr ? 0 : std::strlen(text)) {}

AscendString::AscendString(const char* text, size_t length) {
  if (text != nullptr) text_ = std::make_shared<Text>(Text{std::string(text, length)});
}

const char* AscendString::GetString() const { return text_ ? text_->value.c_str() : ""; }
size_t AscendString::GetLength() const { return text_ ? text_->value.size() : 0; }
size_t AscendString::Find(const AscendString& part) const { return View(*this).find(View(part)); }
size_t AscendString::Hash() const { return std::hash<std::string_view>()(View(*this)); }

bool AscendString::operator==(const AscendString& other) const {
  return View(*this) == View(other);
}
bool AscendString::operator!=(const AscendString& other) const {
  return View(*this) != View(other);
}
bool AscendString::operator==(const char* other) const {
  return View(*this) == (other == nullptr ? "" : other);
}
bool AscendString::operator!=(const char* other) const { return !(*this == other); }
bool AscendString::operator<(const AscendString& other) const { return View(*this) < View(other); }
bool AscendString::operator>(const AscendString& other) const { return View(*this) > View(other); }
bool AscendString::operator<=(const AscendString& other) const {
  return View(*this) <= View(other);
}
bool AscendString::operator>=(const AscendString& other) const {
  return View(*this) >= View(other);
}

}  // namespace ge
