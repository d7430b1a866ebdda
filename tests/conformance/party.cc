#include "tests/conformance/party.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/support/child.h"
#include "tests/support/verdict.h"

namespace npulink::test {
namespace {

constexpr size_t kBlockBytes = 64;
constexpr size_t kMaxStepBytes = 256;

int Serve(const std::vector<std::string>& arguments);

// Both processes run one program, wherever it is loaded, so a function is named by its distance
// from another.
uintptr_t Anchor() { return reinterpret_cast<uintptr_t>(&Serve); }

std::string Decode(const std::string& base64) {
  std::string bytes;
  if (!absl::Base64Unescape(base64, &bytes)) throw std::runtime_error("not base64: " + base64);
  return bytes;
}

int Serve(const std::vector<std::string>& arguments) {
  App app(std::stoull(arguments.at(0)), arguments.at(1), arguments.at(2),
          static_cast<Memory>(std::stoi(arguments.at(3))));
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    const auto entry = reinterpret_cast<Party::Entry>(Anchor() + std::stoull(fields.at(0)));
    alignas(std::max_align_t) std::array<char, kMaxStepBytes> step{};
    Decode(fields.at(1)).copy(step.data(), step.size());

    const auto start = std::chrono::steady_clock::now();
    const Status code = entry(step.data(), app);
    const auto took = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1);

    std::cout << absl::StrCat(code, " ", took, " ",
                              absl::Base64Escape(std::exchange(app.message, {}) + TakeMessage()),
                              " ", absl::Base64Escape(std::exchange(app.output, {})), " ",
                              absl::StrJoin(std::exchange(app.rets, {}), ","), "\n");
  }
  return 0;
}

const ChildProgram kParty("party", Serve);

void Require(const Outcome& outcome) {
  if (outcome == LLM_SUCCESS) return;
  std::ostringstream text;
  text << outcome;
  throw std::runtime_error(text.str());
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Error& error) {
  return out << absl::StrCat(error.code, " (0x", absl::Hex(error.code), ") \"", error.cause, "\"");
}

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << Error{outcome.code, outcome.message};
}

std::ostream& operator<<(std::ostream& out, const Setting& setting) {
  return out << (setting.topology == Topology::kOneDaemon ? "one daemon" : "two daemons") << ", "
             << (setting.memory == Memory::kMalloc ? "malloc" : "aclrtMalloc");
}

Image::Image(std::string bytes, size_t tensors)
    : bytes_(std::move(bytes)), tensor_bytes_(bytes_.size() / tensors) {}

Image& Image::Put(const Image& source, Place from, Place to, size_t length, size_t tensors) {
  for (size_t i = 0; i < tensors; ++i) {
    bytes_.replace((to.first_tensor + i) * tensor_bytes_ + to.offset, length, source.bytes_,
                   (from.first_tensor + i) * source.tensor_bytes_ + from.offset, length);
  }
  return *this;
}

Image& Image::PutBlocks(const Image& source, const BlockList& from, const BlockList& to,
                        size_t from_tensor, size_t to_tensor, size_t tensors) {
  for (size_t k = 0; k < from.size(); ++k) {
    Put(source, {from_tensor, from[k] * kBlockBytes}, {to_tensor, to[k] * kBlockBytes}, kBlockBytes,
        tensors);
  }
  return *this;
}

// The first bytes of each block tell where it came from.
std::ostream& operator<<(std::ostream& out, const Image& image) {
  constexpr size_t kShownBytes = 4096;
  for (size_t at = 0; at < std::min(image.bytes_.size(), kShownBytes); at += kBlockBytes) {
    out << (at % image.tensor_bytes_ == 0 ? "| " : "")
        << absl::BytesToHexString(image.bytes_.substr(at, 2)) << " ";
  }
  return out;
}

Party::Party(const Environment& environment, uint64_t id, const std::string& own_ip,
             const std::string& peer_ip, Memory memory)
    : environment_(environment),
      command_(kParty.Command(
          {std::to_string(id), own_ip, peer_ip, std::to_string(static_cast<int>(memory))})) {
  Restart();
}

Party::~Party() {
  if (!process_ || HasFailed()) return;
  process_->CloseInput();
  if (process_->TryWait(kPatience) != 0) {
    std::cerr << "a party did not end cleanly\n";
    MarkFailed();
  }
}

Outcome Party::Run(Entry entry, const void* step, size_t size) {
  if (size > kMaxStepBytes) throw std::logic_error("the step captures too much");
  process_->WriteLine(absl::StrCat(reinterpret_cast<uintptr_t>(entry) - Anchor(), " ",
                                   absl::Base64Escape({static_cast<const char*>(step), size})));
  const std::vector<std::string> fields = absl::StrSplit(process_->ReadLine(3 * kPatience), ' ');
  Outcome outcome{.code = static_cast<Status>(std::stoul(fields.at(0))),
                  .message = Decode(fields.at(2)),
                  .output = Decode(fields.at(3)),
                  .took = std::chrono::milliseconds(std::stoll(fields.at(1)))};
  for (const absl::string_view ret : absl::StrSplit(fields.at(4), ',', absl::SkipEmpty())) {
    outcome.rets.push_back(std::stoul(std::string(ret)));
  }
  return outcome;
}

Image Party::Read(int64_t cache_id) {
  Outcome dump = IN(*this, app.Dump(cache_id));
  return {std::move(dump.output), dump.rets.at(0)};
}

void Party::Kill() {
  process_->Kill();
  process_.reset();
}

void Party::Restart() {
  if (process_) Kill();
  process_.emplace(command_, environment_);
}

Pair::Pair(Setting setting, Stage stage)
    : single_(setting.topology == Topology::kOneDaemon ? std::make_unique<Daemon>() : nullptr),
      cluster_(single_ ? nullptr : std::make_unique<Cluster>()),
      p(p_daemon().ClientEnvironment(), kP, Cluster::Ip(0), Cluster::Ip(single_ ? 0 : 1),
        setting.memory),
      d(d_daemon().ClientEnvironment(), kD, Cluster::Ip(single_ ? 0 : 1), Cluster::Ip(0),
        setting.memory) {
  if (stage == kFresh) return;
  SetUpP();
  SetUpD();
  if (stage == kLinked) Require(IN(d, app.Link()));
}

void Pair::SetUpP() {
  Require(IN(p, app.dist->Initialize(app.ServerOptions())));
  Require(IN(p, app.Register()));
}

void Pair::SetUpD() {
  Require(IN(d, app.dist->Initialize(app.ClientOptions())));
  Require(IN(d, app.Register()));
}

bool Pair::Pulls(Party& destination, Party& source, uint64_t source_id) {
  Require(IN(source, app.Fill(1)));
  const Image expected = source.Read();
  Require(destination.Run([source_id](App& app) {
    const BlockList all = {0, 1, 2, 3, 4, 5, 6, 7};
    return app.dist->PullKvBlocks({source_id, 1, 0}, app.caches[1], all, all);
  }));
  return destination.Read() == expected;
}

}  // namespace npulink::test
