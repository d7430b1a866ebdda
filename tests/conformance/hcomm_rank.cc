#include "tests/conformance/hcomm_rank.h"

#include <random>
#include <stdexcept>
#include <utility>

namespace npulink::test {
namespace {

std::string OutputOf(Outcome outcome) {
  if (outcome == HCCL_SUCCESS) return std::move(outcome.output);
  throw std::runtime_error(std::to_string(outcome.code) + ": " + outcome.message);
}

void Introduce(Party& party, Party& other) {
  const Exported theirs = ExportOf(other);
  OutputOf(party.Run([theirs](App&) {
    OR_RETURN(HcommMemImport(me.endpoint, theirs.bytes.data(), theirs.length, &me.imported));
    me.remote = static_cast<char*>(me.imported.addr);
    OR_RETURN(me.AllocateThreads());
    return me.Create(me.Wanted());
  }));
}

}  // namespace

std::string Pattern(uint32_t seed) {
  std::string bytes(kBufferBytes, '\0');
  std::minstd_rand random(seed + 1);
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

EndpointDesc DescriptionOf(int rank, Wiring wiring) {
  EndpointDesc description;
  EndpointDescInit(&description, 1);
  description.protocol = wiring.protocol;
  description.loc.locType = wiring.location;
  if (wiring.location == ENDPOINT_LOC_TYPE_DEVICE) description.loc.device.devPhyId = rank;
  if (wiring.protocol == COMM_PROTOCOL_HCCS) return description;
  description.commAddr.type = COMM_ADDR_TYPE_IP_V4;
  inet_pton(AF_INET, Cluster::Ip(rank).c_str(), &description.commAddr.addr);
  return description;
}

HcommResult Rank::Start(int number, Wiring chosen, Memory kind) {
  rank = number;
  wiring = chosen;
  OR_RETURN(aclrtSetDevice(rank));
  const EndpointDesc description = DescriptionOf(rank, wiring);
  OR_RETURN(HcommEndpointCreate(&description, &endpoint));
  if (kind == Memory::kMalloc) {
    buffer = new char[kBufferBytes + 1];
  } else {
    OR_RETURN(HcommMemAlloc(&pointer, kBufferBytes + 1));
    buffer = static_cast<char*>(pointer);
  }
  OR_RETURN(Register(buffer, kBufferBytes));
  memory = registered;
  return Fill(rank);
}

HcommResult Rank::Fill(uint32_t seed) const {
  Pattern(seed).copy(buffer, kBufferBytes);
  return 0;
}

HcommResult Rank::Register(void* address, uint64_t bytes) {
  const CommMem range = {COMM_MEM_TYPE_HOST, address, bytes};
  return HcommMemReg(endpoint, "buffer", &range, &registered);
}

HcommChannelDesc Rank::Wanted(const char* name) const {
  HcommChannelDesc wanted;
  HcommChannelDescInit(&wanted, 1);
  wanted.remoteEndpoint = DescriptionOf(1 - rank, wiring);
  wanted.role = rank == 0 ? HCOMM_SOCKET_ROLE_SERVER : HCOMM_SOCKET_ROLE_CLIENT;
  wanted.channelName = name;
  wanted.exchangeAllMems = true;
  wanted.notifyNum = 2;
  return wanted;
}

HcommResult Rank::Create(HcommChannelDesc wanted) {
  OR_RETURN(HcommChannelCreate(endpoint, wiring.engine, &wanted, 1, &channel));
  channels.push_back(channel);
  return 0;
}

HcommResult Rank::CreateNumbered(int count, bool reversed) {
  std::vector<std::string> names(count);
  std::vector<HcommChannelDesc> wanted(count);
  for (int i = 0; i < count; ++i) {
    names[i] = std::to_string(reversed ? count - 1 - i : i);
    wanted[i] = Wanted(names[i].c_str());
  }
  std::vector<ChannelHandle> created(count);
  OR_RETURN(HcommChannelCreate(endpoint, wiring.engine, wanted.data(), count, created.data()));
  channels.insert(channels.end(), created.begin(), created.end());
  channel = channels.back();
  return 0;
}

HcommResult Rank::Poll(const std::vector<ChannelHandle>& handles) {
  std::vector<int32_t> list(handles.size(), 7);
  const HcommResult result = HcommChannelGetStatus(handles.data(), handles.size(), list.data());
  statuses.clear();
  for (const int32_t status : list) statuses.push_back(static_cast<char>('0' + status));
  return result;
}

HcommResult Rank::AllocateThreads() {
  const uint32_t notifies = 2;
  OR_RETURN(HcommThreadAlloc(COMM_ENGINE_CPU_TS, threads.size(), &notifies, threads.data()));
  thread = threads.front();
  return 0;
}

aclrtStream Rank::StreamOf(int index) const {
  ThreadResTypeStream stream = nullptr;
  if (HcommThreadResGetInfo(threads.at(index), THREAD_RES_TYPE_STREAM, sizeof(stream), &stream)) {
    throw std::runtime_error(TakeMessage());
  }
  return stream;
}

HcommResult Rank::Synchronize(int index) const { return aclrtSynchronizeStream(StreamOf(index)); }

Ranks::Ranks(Setting setting, Stage stage, Wiring wiring) : Pair(setting, kFresh) {
  OutputOf(IN(p, me.Start(0, wiring, setting.memory)));
  OutputOf(IN(d, me.Start(1, wiring, setting.memory)));
  if (stage == kStarted) return;
  Introduce(p, d);
  Introduce(d, p);
  if (SettledStatusesOf(p) != "0" || SettledStatusesOf(d) != "0") {
    throw std::runtime_error("the channel did not become ready");
  }
}

Exported ExportOf(Party& party) {
  const std::string bytes = OutputOf(party.Run([](App& app) {
    OR_RETURN(HcommMemExport(me.endpoint, me.memory, &me.pointer, &me.number32));
    app.output.assign(static_cast<const char*>(me.pointer), me.number32);
    return 0;
  }));
  Exported exported;
  exported.length = bytes.copy(exported.bytes.data(), exported.bytes.size());
  return exported;
}

std::string BufferOf(Party& party) {
  return OutputOf(IN(party, app.output.assign(me.buffer, kBufferBytes), 0));
}

std::string StatusesOf(Party& party) {
  return OutputOf(party.Run([](App& app) {
    OR_RETURN(me.Poll(me.channels));
    app.output = me.statuses;
    return 0;
  }));
}

std::string SettledStatusesOf(Party& party) {
  std::string statuses;
  const auto settled = [&] {
    return (statuses = StatusesOf(party)).find('1') == std::string::npos;
  };
  if (!Eventually(settled)) throw std::runtime_error("channels are still connecting: " + statuses);
  return statuses;
}

}  // namespace npulink::test
