#include "client/core/control/grpc_channel.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/answered.h"

namespace npulink::internal {
namespace {

// A message follows a byte that says whether it is compressed, and its length.
constexpr size_t kPrefixBytes = 5;
constexpr size_t kMaxMessageBytes = 256 << 20;
constexpr size_t kBatchBytes = 64 << 10;

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    uint32_t byte = 0;
    const bool escaped = text[at] == '%' && at + 2 < text.size() &&
                         absl::SimpleHexAtoi(text.substr(at + 1, 2), &byte);
    decoded += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return decoded;
}

// The header's value has at most eight digits.
std::string TimeoutUntil(GrpcChannel::Time deadline) {
  const auto left = std::max<GrpcChannel::Time::duration>(
      deadline - GrpcChannel::Time::clock::now(), std::chrono::milliseconds(1));
  const int64_t milliseconds = std::chrono::ceil<std::chrono::milliseconds>(left).count();
  return milliseconds < 100'000'000 ? absl::StrCat(milliseconds, "m")
                                    : absl::StrCat(milliseconds / 1000 + 1, "S");
}

nghttp2_nv Header(absl::string_view name, absl::string_view value) {
  const auto bytes = [](absl::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

}  // namespace

struct GrpcChannel::OpenCall {
  explicit OpenCall(absl::string_view request)
      : unsent{absl::string_view(prefix.data(), prefix.size()), request} {
    const uint32_t length = htonl(static_cast<uint32_t>(request.size()));
    std::memcpy(&prefix[1], &length, sizeof(length));
  }

  std::optional<std::string> TakeMessage() {
    if (received.size() < kPrefixBytes) return std::nullopt;
    uint32_t length = 0;
    std::memcpy(&length, &received[1], sizeof(length));
    length = ntohl(length);
    if (received[0] != 0 || length > kMaxMessageBytes) {
      result = {absl::InternalError("a response is compressed, or has more than 256 MiB")};
      ended = true;
      return std::nullopt;
    }
    if (received.size() < kPrefixBytes + length) return std::nullopt;
    std::string message = received.substr(kPrefixBytes, length);
    received.erase(0, kPrefixBytes + length);
    return message;
  }

  std::array<char, kPrefixBytes> prefix{};
  std::array<absl::string_view, 2> unsent;
  std::string received;
  std::optional<absl::StatusCode> code;
  std::string text;
  Result result;
  bool ended = false;
};

// nghttp2 calls these under the channel's lock.
struct GrpcChannel::Callbacks {
  static OpenCall* Find(void* channel, int32_t stream) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const auto& calls = static_cast<GrpcChannel*>(channel)->calls_;
    const auto found = calls.find(stream);
    return found == calls.end() || found->second->ended ? nullptr : found->second;
  }

  static ssize_t ReadRequest(nghttp2_session* /*session*/, int32_t stream, uint8_t* room,
                             size_t size, uint32_t* flags, nghttp2_data_source* /*source*/,
                             void* channel) {
    OpenCall* const call = Find(channel, stream);
    if (call == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t filled = 0;
    for (absl::string_view& part : call->unsent) {
      const size_t copied = part.copy(reinterpret_cast<char*>(room) + filled, size - filled);
      part.remove_prefix(copied);
      filled += copied;
    }
    if (call->unsent[0].empty() && call->unsent[1].empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(filled);
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                      const uint8_t* name_bytes, size_t name_size, const uint8_t* value_bytes,
                      size_t value_size, uint8_t /*flags*/, void* channel) {
    OpenCall* const call = Find(channel, frame->hd.stream_id);
    if (call == nullptr) return 0;
    const absl::string_view name(reinterpret_cast<const char*>(name_bytes), name_size);
    const absl::string_view value(reinterpret_cast<const char*>(value_bytes), value_size);
    int code = 0;
    if (name == "grpc-status" && absl::SimpleAtoi(value, &code))
      call->code = static_cast<absl::StatusCode>(code);
    if (name == "grpc-message") call->text = PercentDecoded(value);
    if (name == kAnsweredKey) call->result.answered = true;
    return 0;
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream,
                    const uint8_t* bytes, size_t size, void* channel) {
    if (OpenCall* const call = Find(channel, stream))
      call->received.append(reinterpret_cast<const char*>(bytes), size);
    return 0;
  }

  static int OnClose(nghttp2_session* /*session*/, int32_t stream, uint32_t error, void* channel) {
    OpenCall* const call = Find(channel, stream);
    if (call == nullptr) return 0;
    call->ended = true;
    call->result.status = call->code
                              ? absl::Status(*call->code, call->text)
                              : absl::UnavailableError(absl::StrCat("it reset the call with ",
                                                                    nghttp2_http2_strerror(error)));
    return 0;
  }
};

absl::StatusOr<std::unique_ptr<GrpcChannel>> GrpcChannel::Open(base::UniqueFd socket) {
  base::UniqueFd wake_up(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_up.valid()) return absl::ErrnoToStatus(errno, "cannot make an eventfd");
  auto channel = absl::WrapUnique(new GrpcChannel(std::move(socket), std::move(wake_up)));

  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_option* options = nullptr;
  const base::Lock lock(channel->mutex_);
  if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnData);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnClose);
    // gRPC's error texts may end in a space, which HTTP's rules for fields forbid.
    nghttp2_option_set_no_http_messaging(options, 1);
    nghttp2_session_client_new2(&channel->session_, callbacks, channel.get(), options);
  }
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_option_del(options);
  if (channel->session_ == nullptr) return absl::ResourceExhaustedError("out of memory");

  // The socket's own buffer holds the daemon back while nobody reads.
  const std::array<nghttp2_settings_entry, 2> settings = {
      {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
       {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE}}};
  nghttp2_submit_settings(channel->session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(channel->session_, NGHTTP2_FLAG_NONE, 0,
                                        NGHTTP2_MAX_WINDOW_SIZE);
  // A server gives a new connection only so long to say what it speaks.
  channel->Send();
  return channel;
}

GrpcChannel::GrpcChannel(base::UniqueFd socket, base::UniqueFd wake_up)
    : socket_(std::move(socket)), wake_up_(std::move(wake_up)) {}

GrpcChannel::~GrpcChannel() { nghttp2_session_del(session_); }

GrpcChannel::Result GrpcChannel::Call(absl::string_view method, absl::string_view request,
                                      std::optional<Time> deadline,
                                      absl::FunctionRef<bool(absl::string_view)> on_message) {
  if (request.size() > kMaxMessageBytes) {
    return {absl::ResourceExhaustedError("the request has more than 256 MiB; split it")};
  }
  OpenCall call(request);
  base::Lock lock(mutex_);
  const absl::StatusOr<int32_t> stream = Submit(method, deadline);
  if (!stream.ok()) return {stream.status()};
  const absl::Cleanup forget = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    calls_.erase(*stream);
    if (call.ended) return;
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, *stream, NGHTTP2_CANCEL);
    Send();
  };
  calls_[*stream] = &call;
  Send();

  for (bool late = false;;) {
    if (const std::optional<std::string> message = call.TakeMessage()) {
      lock.unlock();
      const bool wanted = on_message(*message);
      lock.lock();
      if (!wanted) return {};
      continue;
    }
    if (call.ended && (call.code || !deadline || Time::clock::now() < *deadline))
      return call.result;
    if (!failure_.ok()) return {failure_};
    if (late) return {absl::DeadlineExceededError("")};
    late = deadline && Time::clock::now() >= *deadline;
    // An answer that came while this thread was held up still counts.
    late ? Receive() : Await(deadline);
  }
}

void GrpcChannel::Close(const absl::Status& reason) {
  const base::Lock lock(mutex_);
  Fail(reason);
}

absl::StatusOr<int32_t> GrpcChannel::Submit(absl::string_view method,
                                            std::optional<Time> deadline) {
  if (!failure_.ok()) return failure_;
  if (nghttp2_session_check_request_allowed(session_) == 0) {
    return absl::UnavailableError("the connection takes no more calls");
  }
  std::vector<nghttp2_nv> headers = {
      Header(":method", "POST"), Header(":scheme", "http"),
      Header(":path", method),   Header(":authority", "npulinkd"),
      Header("te", "trailers"),  Header("content-type", "application/grpc")};
  const std::string timeout = deadline ? TimeoutUntil(*deadline) : "";
  if (deadline) headers.push_back(Header("grpc-timeout", timeout));
  const nghttp2_data_provider body{.read_callback = Callbacks::ReadRequest};
  const int32_t stream =
      nghttp2_submit_request(session_, nullptr, headers.data(), headers.size(), &body, nullptr);
  if (stream < 0) return absl::UnavailableError(nghttp2_strerror(stream));
  return stream;
}

void GrpcChannel::Await(std::optional<Time> deadline) {
  if (polling_) {
    deadline ? void(changed_.wait_until(mutex_, *deadline)) : changed_.wait(mutex_);
    return;
  }
  std::array<pollfd, 2> watched = {
      {{socket_.get(), static_cast<short>(POLLIN | (unsent_.empty() ? 0 : POLLOUT)), 0},
       {wake_up_.get(), POLLIN, 0}}};
  const int64_t patience_ms =
      deadline ? std::clamp<int64_t>(
                     std::chrono::ceil<std::chrono::milliseconds>(*deadline - Time::clock::now())
                         .count(),
                     0, INT32_MAX)
               : -1;
  polling_ = true;
  mutex_.unlock();
  poll(watched.data(), watched.size(), static_cast<int>(patience_ms));
  mutex_.lock();
  polling_ = false;
  eventfd_t count = 0;
  if (watched[1].revents != 0) eventfd_read(wake_up_.get(), &count);
  Receive();
}

void GrpcChannel::Send() {
  while (failure_.ok()) {
    // Frames go in batches, so that a small call takes one system call.
    for (const uint8_t* bytes = nullptr; unsent_.size() < kBatchBytes;) {
      const ssize_t size = nghttp2_session_mem_send(session_, &bytes);
      if (size < 0) return Fail(absl::UnavailableError(nghttp2_strerror(static_cast<int>(size))));
      if (size == 0) break;
      unsent_.append(reinterpret_cast<const char*>(bytes), size);
    }
    if (unsent_.empty()) return;
    const ssize_t sent = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      unsent_.erase(0, sent);
      continue;
    }
    // The thread that polls is to wait for room too. Any other failure shows when it reads.
    if (polling_) eventfd_write(wake_up_.get(), 1);
    return;
  }
}

void GrpcChannel::Receive() {
  // The thread that polls would miss what another reads.
  if (polling_) eventfd_write(wake_up_.get(), 1);
  std::array<uint8_t, 16 << 10> room;
  // A response that streams without end must let its reader have a turn.
  for (int turn = 0; turn < 64 && failure_.ok(); ++turn) {
    const ssize_t size = recv(socket_.get(), room.data(), room.size(), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (size <= 0) return Fail(absl::UnavailableError("it closed the connection"));
    if (nghttp2_session_mem_recv(session_, room.data(), size) < 0) {
      return Fail(absl::UnavailableError("it does not speak HTTP/2"));
    }
    if (static_cast<size_t>(size) < room.size()) break;
  }
  Send();
  if (nghttp2_session_want_read(session_) == 0)
    Fail(absl::UnavailableError("it ended the connection"));
  changed_.notify_all();
}

void GrpcChannel::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  eventfd_write(wake_up_.get(), 1);
  changed_.notify_all();
}

}  // namespace npulink::internal
