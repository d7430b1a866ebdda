#include "tests/support/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

namespace npulink::test {

// Not under $TMPDIR, which may be too long for the path of a Unix socket.
TempDir::TempDir() : path_("/tmp/npulink-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot create " + path_);
  }
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(const std::string& name, const std::string& contents) const {
  std::string path = Path(name);
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
  return path;
}

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read " + path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string SourcePath(const std::string& relative) { return NPULINK_SOURCE_DIR "/" + relative; }

std::string BuildPath(const std::string& relative) {
  // ThreadSanitizer cannot follow gRPC, so its tests take their daemons from another build.
  const char* const other = secure_getenv("NPULINK_TEST_BUILD");
  return std::string(other != nullptr ? other : NPULINK_BINARY_DIR) + "/" + relative;
}

}  // namespace npulink::test
