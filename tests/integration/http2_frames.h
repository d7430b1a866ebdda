// gRPC calls made without gRPC, for tests of what it would never send.

#ifndef NPULINK_TESTS_INTEGRATION_HTTP2_FRAMES_H_
#define NPULINK_TESTS_INTEGRATION_HTTP2_FRAMES_H_

#include <arpa/inet.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace npulink::test {

inline constexpr uint8_t kHttp2Data = 0;
inline constexpr uint8_t kHttp2Headers = 1;
inline constexpr uint8_t kHttp2Settings = 4;
inline constexpr uint8_t kHttp2EndOfStream = 1;

inline std::string Http2Frame(uint8_t type, uint8_t flags, uint32_t stream,
                              const std::string& body) {
  const uint32_t head = htonl(body.size() << 8 | type);
  stream = htonl(stream);
  return std::string(reinterpret_cast<const char*>(&head), 4) + static_cast<char>(flags) +
         std::string(reinterpret_cast<const char*>(&stream), 4) + body;
}

// It also acknowledges the server's settings.
inline std::string Http2Preface() {
  return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Http2Frame(kHttp2Settings, 0, 0, "") +
         Http2Frame(kHttp2Settings, 1, 0, "");
}

inline std::string BeginCall(uint32_t stream, const std::string& path) {
  std::string headers;
  for (const auto& [name, value] :
       std::vector<std::pair<std::string, std::string>>{{":method", "POST"},
                                                        {":scheme", "http"},
                                                        {":path", path},
                                                        {":authority", "localhost"},
                                                        {"content-type", "application/grpc"},
                                                        {"te", "trailers"}}) {
    headers += '\0';
    for (const std::string& text : {name, value}) headers += static_cast<char>(text.size()) + text;
  }
  return Http2Frame(kHttp2Headers, 4, stream, headers);
}

inline constexpr char kStatusMethod[] = "/npulink.v1.Operator/GetStatus";

inline std::string StatusCall(uint32_t stream) {
  return BeginCall(stream, kStatusMethod) +
         Http2Frame(kHttp2Data, kHttp2EndOfStream, stream, std::string(5, '\0'));
}

}  // namespace npulink::test

#endif  // NPULINK_TESTS_INTEGRATION_HTTP2_FRAMES_H_
