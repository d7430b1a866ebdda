#include "driver/tcp/record_cipher.h"

#include <openssl/evp.h>

#include <array>
#include <cstring>

namespace npulink::driver::tcp {

void RecordCipher::FreeContext::operator()(EVP_CIPHER_CTX* context) const {
  EVP_CIPHER_CTX_free(context);
}

RecordCipher::RecordCipher(const Secret& secret, Use use, uint64_t records_per_key)
    : secret_(secret),
      use_(use),
      records_per_key_(records_per_key),
      context_(EVP_CIPHER_CTX_new()),
      good_(context_ != nullptr) {}

void RecordCipher::Begin() {
  const int encrypts = use_ == Use::kEncrypt ? 1 : 0;
  if (good_ && records_ % records_per_key_ == 0) {
    const Secret key = Derive(secret_, "key", records_ / records_per_key_);
    good_ = EVP_CipherInit_ex2(context_.get(), EVP_aes_128_gcm(), key.data(), nullptr, encrypts,
                               nullptr) == 1;
  }
  std::array<unsigned char, 12> nonce{};
  std::memcpy(nonce.data(), &records_, sizeof(records_));
  ++records_;
  good_ = good_ && EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(), encrypts,
                                      nullptr) == 1;
}

void RecordCipher::Transform(std::byte* to, const std::byte* from, size_t size) {
  int written = 0;
  good_ = good_ && EVP_CipherUpdate(context_.get(), reinterpret_cast<unsigned char*>(to), &written,
                                    reinterpret_cast<const unsigned char*>(from),
                                    static_cast<int>(size)) == 1;
}

bool RecordCipher::Finish(std::byte* tag) {
  const auto pass_tag = [&](int command) {
    return EVP_CIPHER_CTX_ctrl(context_.get(), command, kTagBytes, tag) == 1;
  };
  // GCM holds no bytes back, so the last step writes none.
  const auto finish = [this] {
    unsigned char none = 0;
    int written = 0;
    return EVP_CipherFinal_ex(context_.get(), &none, &written) == 1;
  };
  good_ = good_ && (use_ == Use::kEncrypt ? finish() && pass_tag(EVP_CTRL_AEAD_GET_TAG)
                                          : pass_tag(EVP_CTRL_AEAD_SET_TAG) && finish());
  return good_;
}

}  // namespace npulink::driver::tcp
