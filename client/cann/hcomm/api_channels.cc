// The calls of hcomm_channel.h.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cann/hcomm/address.h"
#include "client/cann/hcomm/calls.h"
#include "client/cann/hcomm/channel_table.h"
#include "client/cann/hcomm/registry.h"
#include "client/core/api/private.h"
#include "hcomm/hcomm_channel.h"

namespace npulink::hcomm {
namespace {

struct ChannelConfig {
  static constexpr const char* kNoun = "channel config";

  std::atomic<bool> shared_queue{false};
};

// Longer than is allowed, if the name is.
absl::string_view NameOf(const HcommChannelDesc& description) {
  const CommAbiHeader& header = description.header;
  if (header.version < HCOMM_CHANNEL_VERSION || header.size < sizeof(description) ||
      description.channelName == nullptr) {
    return {};
  }
  return {description.channelName,
          strnlen(description.channelName, HCOMM_CHANNEL_NAME_MAX_LEN + 1)};
}

absl::Status CheckDescriptions(absl::Span<const HcommChannelDesc> descriptions) {
  for (size_t i = 0; i < descriptions.size(); ++i) {
    const CommAbiHeader& header = descriptions[i].header;
    if (header.size < sizeof(header) || header.magicWord != HCOMM_CHANNEL_MAGIC_WORD) {
      return absl::InvalidArgumentError(absl::StrCat(
          "channelDescs[", i, "] has a wrong header; begin with HcommChannelDescInit"));
    }
    if (NameOf(descriptions[i]).size() > HCOMM_CHANNEL_NAME_MAX_LEN) {
      return absl::InvalidArgumentError(absl::StrCat(
          "channelDescs[", i, "] has a name of more than ", HCOMM_CHANNEL_NAME_MAX_LEN, " bytes"));
    }
  }
  return absl::OkStatus();
}

bool SameTerms(const HcommChannelDesc& a, const HcommChannelDesc& b) {
  return a.notifyNum == b.notifyNum && a.exchangeAllMems == b.exchangeAllMems &&
         (a.exchangeAllMems || (a.memHandles == b.memHandles && a.memHandleNum == b.memHandleNum));
}

absl::StatusOr<std::shared_ptr<const Terms>> TermsOf(const std::shared_ptr<LocalEndpoint>& endpoint,
                                                     int engine, const HcommChannelDesc& channel) {
  Terms terms = {endpoint, engine == COMM_ENGINE_CPU, channel.notifyNum};
  if (!channel.exchangeAllMems) {
    if (channel.memHandles == nullptr) {
      return Refusal(HCCL_E_PTR, "memHandles is null, and exchangeAllMems is false");
    }
    ASSIGN_OR_RETURN(terms.regions,
                     endpoint->memory().RegionsOf({channel.memHandles, channel.memHandleNum}));
  }
  return std::make_shared<const Terms>(std::move(terms));
}

absl::Status CreateChannels(EndpointHandle endpointHandle, int engine,
                            const HcommChannelDesc* channelDescs, uint32_t channelNum,
                            HcommChannelConfig config, ChannelHandle* channels) {
  RETURN_IF_NULL(endpointHandle);
  RETURN_IF_NULL(channelDescs);
  RETURN_IF_NULL(channels);
  RETURN_IF_ERROR(CheckCount("channelNum", channelNum, kMaxChannels));
  RETURN_IF_ERROR(CheckDescriptions({channelDescs, channelNum}));
  if (engine < COMM_ENGINE_CPU || engine > COMM_ENGINE_CCU) {
    return absl::NotFoundError(absl::StrCat("there is no engine ", engine));
  }
  if (config != nullptr) {
    ASSIGN_OR_RETURN(const auto settings, Registry<ChannelConfig>::Find(NumberOf(config)));
    if (settings->shared_queue) return absl::UnimplementedError("a shared queue needs UB hardware");
  }
  ASSIGN_OR_RETURN(const int device, CallersDevice());
  ASSIGN_OR_RETURN(const auto endpoint, Registry<LocalEndpoint>::Find(NumberOf(endpointHandle)));

  // Neighbours mostly differ only by name.
  std::vector<ChannelOptions> options;
  options.reserve(channelNum);
  std::vector<std::shared_ptr<const Terms>> terms(channelNum);
  Pairing pairing;
  for (uint32_t i = 0; i < channelNum; ++i) {
    const HcommChannelDesc& channel = channelDescs[i];
    if (i == 0 || !Pairing::Alike(channel, channelDescs[i - 1])) {
      ASSIGN_OR_RETURN(pairing,
                       Pairing::Between(endpoint->description(), channel, endpoint->session()));
    }
    if (i > 0 && SameTerms(channel, channelDescs[i - 1])) {
      terms[i] = terms[i - 1];
    } else {
      ASSIGN_OR_RETURN(terms[i], TermsOf(endpoint, engine, channel));
    }
    ChannelOptions& added = options.emplace_back(pairing.Named(NameOf(channel)));
    added.signals = terms[i]->notifies;
    added.regions = terms[i]->regions;
  }

  ASSIGN_OR_RETURN(const std::vector<ChannelId> ids,
                   endpoint->native().OpenChannels(options, endpoint->timeouts().connect));
  ChannelTable::Shared().Add(device, ids, std::move(terms));
  std::ranges::transform(ids, channels,
                         [](ChannelId id) { return static_cast<ChannelHandle>(id); });
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ChannelStatus>> StatusesOf(absl::Span<const ChannelHandle> handles) {
  ASSIGN_OR_RETURN(const Session session, Attached());
  RETURN_IF_ERROR(extension::CheckCallAvailable(session, "HcommChannelGetStatus"));
  ASSIGN_OR_RETURN(const int device, CallersDevice());
  // The daemon refuses a slot's earlier holders.
  RETURN_IF_ERROR(ChannelTable::Shared().CheckSlots(device, handles));
  static_assert(sizeof(ChannelId) == sizeof(ChannelHandle));
  return session.AwaitChannels({reinterpret_cast<const ChannelId*>(handles.data()), handles.size()},
                               kConnectPatience);
}

}  // namespace

extern "C" {

HcommResult HcommChannelCreate(EndpointHandle endpointHandle, CommEngine engine,
                               HcommChannelDesc* channelDescs, uint32_t channelNum,
                               ChannelHandle* channels) {
  return Call(__func__, [&, number = static_cast<int>(engine)] {
    return CreateChannels(endpointHandle, number, channelDescs, channelNum, nullptr, channels);
  });
}

HcommResult HcommChannelCreateWithConfig(EndpointHandle endpointHandle, CommEngine engine,
                                         HcommChannelDesc* channelDescs, uint32_t channelNum,
                                         HcommChannelConfig config, ChannelHandle* channels) {
  return Call(__func__, [&, number = static_cast<int>(engine)] {
    return CreateChannels(endpointHandle, number, channelDescs, channelNum, config, channels);
  });
}

HcommResult HcommChannelGetStatus(const ChannelHandle* channelList, uint32_t listNum,
                                  int32_t* statusList) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(channelList);
    RETURN_IF_NULL(statusList);
    RETURN_IF_ERROR(CheckCount("listNum", listNum, kMaxChannels));
    const auto statuses = StatusesOf({channelList, listNum});
    if (absl::IsNotFound(statuses.status())) {
      return Refusal(HCCL_E_INTERNAL, statuses.status().message());
    }
    RETURN_IF_ERROR(statuses.status());
    // The native statuses have the vendor's numbers.
    std::ranges::transform(*statuses, statusList,
                           [](ChannelStatus status) { return static_cast<int32_t>(status); });
    return absl::OkStatus();
  });
}

HcommResult HcommChannelGetNotifyNum(ChannelHandle channel, uint32_t* notifyNum) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(notifyNum);
    ASSIGN_OR_RETURN(const int device, CallersDevice());
    RETURN_IF_ERROR(ChannelTable::Shared().CheckSlots(device, {channel}));
    ASSIGN_OR_RETURN(const auto found, ChannelTable::Shared().Find(channel));
    *notifyNum = found->terms().notifies;
    return absl::OkStatus();
  });
}

HcommResult HcommChannelDestroy(const ChannelHandle* channels, uint32_t channelNum) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(channels);
    if (channelNum == 0) return absl::InvalidArgumentError("channelNum is 0");
    ASSIGN_OR_RETURN(const Session session, Attached());
    ASSIGN_OR_RETURN(const int device, CallersDevice());
    std::vector<ChannelTable::Entry> removed;
    absl::Status all_known = ChannelTable::Shared().Remove(device, {channels, channelNum}, removed);

    const auto deadline = LingerDeadline();
    std::vector<ChannelId> ids;
    ids.reserve(removed.size());
    for (const ChannelTable::Entry& entry : removed) {
      if (entry.channel != nullptr) entry.channel->Linger(deadline);
      ids.push_back(entry.id);
    }
    RETURN_IF_ERROR(session.CloseChannels(ids));
    return all_known;
  });
}

HcommResult HcommChannelConfigCreate(HcommChannelConfig* config) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(config);
    RETURN_IF_ERROR(Attached().status());
    *config = PointerOf(Registry<ChannelConfig>::Add(std::make_shared<ChannelConfig>()));
    return absl::OkStatus();
  });
}

HcommResult HcommChannelConfigDestroy(HcommChannelConfig config) {
  return Call(__func__, [&] {
    RETURN_IF_NULL(config);
    return absl::Status(Registry<ChannelConfig>::Remove(NumberOf(config)).status());
  });
}

HcommResult HcommChannelConfigSetInt(HcommChannelConfig config, HcommChannelConfigType type,
                                     uint32_t value) {
  return Call(__func__, [&, setting = static_cast<int>(type)] {
    RETURN_IF_NULL(config);
    ASSIGN_OR_RETURN(const auto settings, Registry<ChannelConfig>::Find(NumberOf(config)));
    if (setting != HCOMM_CHANNEL_CONFIG_TYPE_IS_SHARED_QUEUE) {
      return absl::InvalidArgumentError(absl::StrCat("there is no config type ", setting));
    }
    settings->shared_queue = value != 0;
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace npulink::hcomm
