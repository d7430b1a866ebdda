#ifndef NPULINK_TESTS_SUPPORT_FILES_H_
#define NPULINK_TESTS_SUPPORT_FILES_H_

#include <string>
#include <vector>

namespace npulink::test {

// A new folder that goes, with all that it holds, when the object does.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string Path(const std::string& name) const { return path_ + "/" + name; }

  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& contents) const;

 private:
  std::string path_;
};

std::string ReadFile(const std::string& path);
// The names in a folder, sorted.
std::vector<std::string> ListFolder(const std::string& path);

// Absolute paths in the checkout and in the build folder.
std::string SourcePath(const std::string& relative);
std::string BuildPath(const std::string& relative);
// A program of this build, such as "npulinkd".
inline std::string ProgramPath(const std::string& name) { return BuildPath("bin/" + name); }

}  // namespace npulink::test

#endif  // NPULINK_TESTS_SUPPORT_FILES_H_
