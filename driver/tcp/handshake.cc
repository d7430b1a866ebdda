#include "driver/tcp/handshake.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <utility>

namespace npulink::driver::tcp {
namespace {

// It takes as long for a near miss as for any other.
bool IsSame(const Secret& a, const Secret& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

absl::StatusOr<Secret> DrawSecret() {
  Secret secret{};
  if (getentropy(secret.data(), secret.size()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot draw a secret");
  }
  return secret;
}

Secret Derive(const Secret& secret, absl::string_view purpose, uint64_t number,
              const Secret& context) {
  std::string text(purpose);
  text.append(reinterpret_cast<const char*>(&number), sizeof(number));
  text.append(context.begin(), context.end());
  Secret derived{};
  // It fails only for want of heap. Going on would use a key of zeros.
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), derived.data(),
           nullptr) == nullptr) {
    std::abort();
  }
  return derived;
}

Greeting Greeting::To(const Secret& challenge, const Invitation& invitation, bool trusts_network) {
  return {invitation.lane, trusts_network,
          Derive(invitation.secret, "greeting", trusts_network, challenge)};
}

bool Greeting::Proves(const Secret& secret, const Secret& challenge) const {
  return IsSame(proof, Derive(secret, "greeting", trusts_network, challenge));
}

Answer Answer::To(const Greeting& greeting, const Secret& secret, bool trusts_network) {
  return {trusts_network, Derive(secret, "answer", trusts_network, greeting.proof)};
}

bool Answer::Proves(const Secret& secret, const Greeting& greeting) const {
  return IsSame(proof, Derive(secret, "answer", trusts_network, greeting.proof));
}

absl::Status SendWhole(int socket, const void* bytes, size_t size) {
  if (std::cmp_equal(send(socket, bytes, size, MSG_NOSIGNAL), size)) return absl::OkStatus();
  return absl::UnavailableError("the connection broke during its handshake");
}

absl::StatusOr<bool> ReceiveRest(int socket, void* bytes, size_t size, size_t& received) {
  const ssize_t more = recv(socket, static_cast<char*>(bytes) + received, size - received, 0);
  if (more < 0 && errno == EAGAIN) return false;
  if (more < 0) return absl::ErrnoToStatus(errno, "cannot reach the peer's data port");
  if (more == 0) return absl::UnavailableError("the connection was closed during its handshake");
  received += more;
  return received == size;
}

}  // namespace npulink::driver::tcp
