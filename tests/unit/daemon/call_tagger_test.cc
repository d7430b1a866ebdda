#include "daemon/security/call_tagger.h"

#include <nghttp2/nghttp2.h>

#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "tests/integration/http2_frames.h"
#include "tests/support/testing.h"

namespace npulink::test {
namespace {

using Tags = std::map<int32_t, std::vector<std::string>>;

// Gives the tags that an HTTP/2 server finds on each stream.
Tags TagsIn(const std::string& bytes) {
  Tags tags;
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name, size_t,
                    const uint8_t* value, size_t, uint8_t, void* found) {
        if (reinterpret_cast<const char*>(name) == daemon::kConnectionTagKey) {
          (*static_cast<Tags*>(found))[frame->hd.stream_id].emplace_back(
              reinterpret_cast<const char*>(value));
        }
        return 0;
      });
  nghttp2_session* server = nullptr;
  nghttp2_session_server_new(&server, callbacks, &tags);
  CHECK(nghttp2_session_mem_recv(server, reinterpret_cast<const uint8_t*>(bytes.data()),
                                 bytes.size()) == std::ssize(bytes));
  nghttp2_session_del(server);
  nghttp2_session_callbacks_del(callbacks);
  return tags;
}

TEST_CASE("Every call gets its connection's tag, however its bytes are cut") {
  constexpr size_t kFrameHeaderBytes = 9;
  const std::string fields = BeginCall(3, kStatusMethod).substr(kFrameHeaderBytes);
  // The preface of the tests ends with an acknowledgement, which this server does not expect.
  const std::string preface = Http2Preface();
  const std::string sent = preface.substr(0, preface.size() - kFrameHeaderBytes) + StatusCall(1) +
                           Http2Frame(kHttp2Headers, 0, 3, fields.substr(0, 20)) +
                           Http2Frame(9, 0, 3, fields.substr(20)) + Http2Frame(9, 4, 3, "") +
                           StatusCall(5);
  std::mt19937 random(16);
  std::string last_tag;
  for (const size_t longest : {1, 2, 7, 30, 1000}) {
    daemon::CallTagger tagger;
    std::string passed;
    for (size_t at = 0, size = 0; at < sent.size(); at += size) {
      size = 1 + random() % longest;
      passed += tagger.Pass(sent.substr(at, size));
    }
    const std::vector<std::string> own = {tagger.tag()};
    CHECK(TagsIn(passed) == Tags{{1, own}, {3, own}, {5, own}});
    CHECK(std::exchange(last_tag, tagger.tag()) != tagger.tag());
  }
}

}  // namespace
}  // namespace npulink::test
