// An immutable string whose layout does not depend on _GLIBCXX_USE_CXX11_ABI.

#ifndef NPULINK_CANN_GRAPH_ASCEND_STRING_H_
#define NPULINK_CANN_GRAPH_ASCEND_STRING_H_

#include <cstddef>
#include <functional>
#include <memory>

namespace ge {

class __attribute__((visibility("default"))) AscendString {
 public:
  AscendString() = default;
  // Both copy the text. Null is the empty string.
  AscendString(const char* text);  // NOLINT(google-explicit-constructor)
  AscendString(const char* text, size_t length);

  // Never null. Valid until this string and its copies are assigned to or destroyed.
  const char* GetString() const;
  size_t GetLength() const;
  // Where `part` first occurs, or std::string::npos.
  size_t Find(const AscendString& part) const;
  size_t Hash() const;

  bool operator==(const AscendString& other) const;
  bool operator!=(const AscendString& other) const;
  bool operator<(const AscendString& other) const;
  bool operator>(const AscendString& other) const;
  bool operator<=(const AscendString& other) const;
  bool operator>=(const AscendString& other) const;
  bool operator==(const char* other) const;
  bool operator!=(const char* other) const;

 private:
  struct Text;
  std::shared_ptr<const Text> text_;
};

}  // namespace ge

namespace std {

template <>
struct hash<ge::AscendString> {
  size_t operator()(const ge::AscendString& text) const { return text.Hash(); }
};

}  // namespace std

#endif  // NPULINK_CANN_GRAPH_ASCEND_STRING_H_
