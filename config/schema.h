// The keys of each object of numa_config.json, in their canonical order.

#ifndef NPULINK_CONFIG_SCHEMA_H_
#define NPULINK_CONFIG_SCHEMA_H_

#include "config/fields.h"
#include "config/json.h"

namespace npulink::config::schema {

inline constexpr Key kTop[] = {{"cluster"}, {"node_def"}, {"item_def"}};
inline constexpr Key kCluster[] = {
    {"cluster_nodes"}, {"nodes_topology", "nodes_topoloy"}, {"node_def"}, {"item_def"}};
inline constexpr Key kNode[] = {{"node_id"},   {"node_type"},       {"ipaddr"},
                                {"port"},      {"is_local"},        {"data_panel", "data_plane"},
                                {"memory"},    {"deploy_res_path"}, {"auth_lib_path"},
                                {"item_list"}, {"host_nic_list"}};
inline constexpr Key kDataPanel[] = {{"avail_ports"}};
inline constexpr Key kHostNic[] = {{"ipaddr"}};
inline constexpr Key kItem[] = {{"item_id"}, {"device_id"}, {"ipaddr"}};
inline constexpr Key kTopology[] = {{"type"}, {"protocol"}, {"topos"}};
inline constexpr Key kPlane[] = {{"plane_id"}, {"devices"}};
inline constexpr Key kNodeDef[] = {{"node_type"},     {"resource_type"},
                                   {"support_links"}, {"item_type"},
                                   {"item"},          {"inter_item_memory_access_mode"},
                                   {"h2d_bw"},        {"item_topology"}};
inline constexpr Key kItemOfNodeDef[] = {{"item_type"}};
inline constexpr Key kLinkGroup[] = {{"links_mode"}, {"links"}};
inline constexpr Key kPair[] = {{"item_id"}, {"pair_item_id"}};
inline constexpr Key kItemDef[] = {{"item_type"}, {"resource_type"}, {"memory"},
                                   {"aic_type"},  {"links_mode"},    {"device_list"}};
inline constexpr Key kDie[] = {{"device_id"}};

// The fields of an entry of `cluster_nodes`, which may be wrapped as {"node": {...}}.
Fields NodeFields(Report& report, const JsonValue& entry);

// The entries of `node_def` or `item_def`, at the top and in the clusters, in file order.
std::vector<const JsonValue*> Definitions(Report& report, absl::string_view key, const Fields& top,
                                          const std::vector<Fields>& clusters);

}  // namespace npulink::config::schema

#endif  // NPULINK_CONFIG_SCHEMA_H_
