#include "client/cli/hardware/survey.h"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/hardware/party.h"
#include "client/cli/output/text.h"
#include "config/hccn.h"
#include "config/reader.h"
#include "npulink/v1/operator.pb.h"
#include "proto/base/status_macros.h"

namespace npulink::hardware {
namespace {

using absl::StrCat;
using cli::Findings;
using driver::VendorAcl;
using harness::Cards;
using harness::Testbed;

constexpr Shape kSurveyShape{.layers = 16, .blocks = 32};
constexpr int kTimedRounds = 3;
constexpr std::chrono::seconds kLinkPatience{10};
constexpr char kReport[] = "Send this report to npulink's maintainers.";
constexpr char kLeaveOff[] =
    "Leave --card-lane off, and send this report to npulink's maintainers.";

const char* NameOf(MemoryKind kind) {
  return kind == MemoryKind::kPlain ? "aclrtMalloc" : "expandable";
}

void DescribeMachine(const VendorAcl& acl, Findings& findings) {
  utsname kernel{};
  uname(&kernel);
  const base::UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  findings.Pass("kernel", StrCat("Linux ", kernel.release, " on ", kernel.machine,
                                 pidfd.valid() ? ", with" : ", without", " pidfd_open"));
  std::string driver = "unknown";
  std::ifstream file("/usr/local/Ascend/driver/version.info");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("Version=")) driver = line.substr(line.find('=') + 1);
  }
  findings.Pass("runtime", StrCat(acl.soc_name, ", cards ", absl::StrJoin(acl.physical_ids, ", "),
                                  ", driver ", driver, ", CANN in ", acl.folder));
  findings.Continue(StrCat(acl.address_range.function != nullptr ? "has" : "lacks",
                           " aclrtMemGetAddressRange, which handles need"));
}

// Gives the first two cards.
Cards CardsOf(const VendorAcl& acl, const std::string& hccn) {
  const auto addresses =
      config::ParseHccnConf(config::LoadBytes(hccn).value.value_or(""), hccn).value;
  Cards cards;
  for (const int id : absl::MakeConstSpan(acl.physical_ids).subspan(0, 2)) {
    cards.list.push_back(
        {id, addresses && addresses->contains(id) ? addresses->at(id).ToString() : ""});
  }
  return cards;
}

// These are the trials on one pair of daemons, with one kind of memory.
class Trials {
 public:
  Trials(const harness::Programs& programs, const Testbed& testbed, const Cards& cards,
         MemoryKind kind, Findings& findings)
      : programs_(programs),
        testbed_(testbed),
        last_card_(static_cast<int>(cards.list.size()) - 1),
        kind_(kind),
        findings_(findings) {}

  void WithinNode() {
    Try("one card", [&] { return Measure(0, 0, kind_); });
    if (last_card_ > 0) Try("two cards", [&] { return Measure(0, last_card_, kind_); });
    Try("to the host", [&] { return Measure(0, 0, MemoryKind::kHost); });
    Try("faults", [&] { return Disturb(0); });
  }

  void Staged() {
    Try("staged", [&] { return Measure(1, last_card_, kind_); });
    Try("faults", [&] { return Disturb(1); });
  }

  void OverCards() {
    over_cards_ = true;
    if (Try("card lane", [&] { return Measure(1, last_card_, kind_); }))
      Try("faults", [&] { return Disturb(1); });
  }

 private:
  bool Try(const char* check, absl::FunctionRef<absl::StatusOr<std::string>()> trial) {
    if (!harness::DeferredSignals::Check().ok()) return false;
    const absl::StatusOr<std::string> result = trial();
    const std::string detail =
        StrCat(NameOf(kind_), ": ", result.ok() ? *result : result.status().message());
    if (result.ok()) {
      findings_.Pass(check, detail);
    } else if (over_cards_ && absl::IsFailedPrecondition(result.status())) {
      findings_.Warn(check, detail, kLeaveOff);
    } else {
      findings_.Fail(check, detail, over_cards_ ? kLeaveOff : kReport);
    }
    return result.ok();
  }

  absl::StatusOr<std::unique_ptr<Party>> Start(int node, int device, MemoryKind kind) const {
    return Party::Start({programs_.Helper(kPartyRole), testbed_.socket(node),
                         testbed_.host(node).ip, device, kind, kSurveyShape});
  }

  absl::StatusOr<v1::InspectResponse::CardLane> Lane() const {
    v1::InspectResponse facts;
    RETURN_IF_ERROR(testbed_.Call(1, v1::InspectRequest(), facts));
    return facts.card_lane();
  }

  // The first hand-over links the two. Cards are linked in the background, which may take more.
  absl::StatusOr<double> WarmUp(Party& taker, Party& source) const {
    const auto deadline = std::chrono::steady_clock::now() + kLinkPatience;
    while (true) {
      ASSIGN_OR_RETURN(const auto before, Lane());
      ASSIGN_OR_RETURN(const double seconds, taker.Take(source));
      ASSIGN_OR_RETURN(const auto after, Lane());
      if (!over_cards_ || after.bytes() - before.bytes() == kSurveyShape.moved_bytes())
        return seconds;
      if (!after.open() || after.fallbacks() > before.fallbacks() ||
          std::chrono::steady_clock::now() > deadline) {
        return absl::FailedPreconditionError(
            StrCat("the bytes were right, but were staged: ", after.failure()));
      }
    }
  }

  absl::StatusOr<std::string> Measure(int node, int device, MemoryKind kind) const {
    ASSIGN_OR_RETURN(const auto source, Start(0, 0, kind_));
    ASSIGN_OR_RETURN(const auto taker, Start(node, device, kind));
    ASSIGN_OR_RETURN(double best, WarmUp(*taker, *source));
    for (int round = 0; round < kTimedRounds; ++round) {
      ASSIGN_OR_RETURN(const double seconds, taker->Take(*source));
      best = std::min(best, seconds);
    }
    const uint64_t bytes = kSurveyShape.moved_bytes();
    return absl::StrFormat("%s checked, at up to %.2f GB/s", cli::Bytes(bytes),
                           static_cast<double>(bytes) / best / 1e9);
  }

  absl::StatusOr<std::string> Disturb(int node) const {
    ASSIGN_OR_RETURN(auto victim, Start(0, 0, kind_));
    ASSIGN_OR_RETURN(const auto bystander, Start(0, 0, kind_));
    ASSIGN_OR_RETURN(const auto first, Start(node, last_card_, kind_));
    ASSIGN_OR_RETURN(const auto second, Start(node, last_card_, kind_));
    RETURN_IF_ERROR(WarmUp(*first, *bystander).status());
    RETURN_IF_ERROR(WarmUp(*second, *bystander).status());
    RETURN_IF_ERROR(WarmUp(*first, *victim).status());
    ASSIGN_OR_RETURN(const double seconds, first->Take(*victim));
    RETURN_IF_ERROR(first->TakeWhileKilling(std::move(victim), seconds / 3, *bystander, *second));
    RETURN_IF_ERROR(second->Cancel(*bystander, seconds / 3));
    return "two owners shared a card, one's death harmed no other, and no byte landed after a "
           "cancel";
  }

  const harness::Programs& programs_;
  const Testbed& testbed_;
  const int last_card_;
  const MemoryKind kind_;
  Findings& findings_;
  bool over_cards_ = false;
};

absl::Status RunTrials(const harness::Programs& programs, const Cards& cards, Findings& findings) {
  ASSIGN_OR_RETURN(const auto testbed,
                   Testbed::Start(programs, {{harness::NodeIp(0)}, {harness::NodeIp(1)}},
                                  std::nullopt, false, cards));
  for (const MemoryKind kind : {MemoryKind::kPlain, MemoryKind::kExpandable}) {
    Trials trials(programs, *testbed, cards, kind, findings);
    if (cards.card_lane) {
      trials.OverCards();
    } else {
      trials.WithinNode();
      trials.Staged();
    }
  }
  return testbed->Stop();
}

}  // namespace

void Survey(const harness::Programs& programs, const std::string& hccn, Findings& findings) {
  const absl::StatusOr<const VendorAcl*> acl = VendorAcl::Get();
  if (!acl.ok() || (*acl)->physical_ids.empty()) {
    return findings.Fail("runtime",
                         acl.ok() ? "it shows no card" : std::string(acl.status().message()),
                         "Source CANN's set_env.sh, and see that `npu-smi info` shows a card.");
  }
  DescribeMachine(**acl, findings);
  Cards cards = CardsOf(**acl, hccn);
  const auto run = [&] {
    if (const absl::Status failure = RunTrials(programs, cards, findings); !failure.ok())
      findings.Fail("daemons", absl::StrReplaceAll(failure.message(), {{"\n", " "}}), kReport);
  };
  run();
  cards.card_lane = true;
  if (cards.list.size() < 2 || cards.list[0].ip.empty() || cards.list[1].ip.empty()) {
    findings.Warn("card lane",
                  StrCat("not tried, since that takes two cards with addresses in ", hccn),
                  "Choose the cards with ASCEND_RT_VISIBLE_DEVICES, and the file with --hccn.");
  } else {
    run();
  }
  findings.Pass("not tried",
                "IPC events and keys across a super-pod, which npulink does not use; and host "
                "NICs, which `npulink doctor --peer` tries");
}

}  // namespace npulink::hardware
