// Stands for libibverbs in the wheel's programs, and loads the host's when it is first needed.
//
// The library cannot be bundled, since it must match the host's providers. A host without it has no
// RDMA device.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#undef ibv_query_port
#undef ibv_reg_mr

namespace {

void* HostsVerbs() {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
  return library;
}

template <auto* kFunction, typename... Arguments>
auto Forward(const char* name, Arguments... arguments) {
  static const auto hosts = reinterpret_cast<decltype(kFunction)>(dlsym(HostsVerbs(), name));
  return hosts(arguments...);
}

}  // namespace

#define FORWARD(name, ...) return Forward<name>(#name, __VA_ARGS__)

// No other function is called before this one has found a device.
ibv_device** ibv_get_device_list(int* num_devices) {
  // This is the newest function that is used. It came with rdma-core 32.
  if (HostsVerbs() == nullptr || dlsym(HostsVerbs(), "_ibv_query_gid_table") == nullptr)
    return nullptr;
  FORWARD(ibv_get_device_list, num_devices);
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  FORWARD(_ibv_query_gid_ex, context, port_num, gid_index, entry, flags, entry_size);
}
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  FORWARD(_ibv_query_gid_table, context, entries, max_entries, flags, entry_size);
}
void ibv_ack_async_event(ibv_async_event* event) { FORWARD(ibv_ack_async_event, event); }
void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { FORWARD(ibv_ack_cq_events, cq, nevents); }
ibv_pd* ibv_alloc_pd(ibv_context* context) { FORWARD(ibv_alloc_pd, context); }
int ibv_close_device(ibv_context* context) { FORWARD(ibv_close_device, context); }
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  FORWARD(ibv_create_comp_channel, context);
}
ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  FORWARD(ibv_create_cq, context, cqe, cq_context, channel, comp_vector);
}
ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  FORWARD(ibv_create_qp, pd, qp_init_attr);
}
int ibv_dealloc_pd(ibv_pd* pd) { FORWARD(ibv_dealloc_pd, pd); }
int ibv_dereg_mr(ibv_mr* mr) { FORWARD(ibv_dereg_mr, mr); }
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  FORWARD(ibv_destroy_comp_channel, channel);
}
int ibv_destroy_cq(ibv_cq* cq) { FORWARD(ibv_destroy_cq, cq); }
int ibv_destroy_qp(ibv_qp* qp) { FORWARD(ibv_destroy_qp, qp); }
const char* ibv_event_type_str(ibv_event_type event) { FORWARD(ibv_event_type_str, event); }
void ibv_free_device_list(ibv_device** list) { FORWARD(ibv_free_device_list, list); }
int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  FORWARD(ibv_get_async_event, context, event);
}
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  FORWARD(ibv_get_cq_event, channel, cq, cq_context);
}
const char* ibv_get_device_name(ibv_device* device) { FORWARD(ibv_get_device_name, device); }
int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  FORWARD(ibv_modify_qp, qp, attr, attr_mask);
}
ibv_context* ibv_open_device(ibv_device* device) { FORWARD(ibv_open_device, device); }
int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  FORWARD(ibv_query_device, context, device_attr);
}
int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  FORWARD(ibv_query_port, context, port_num, port_attr);
}
ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  FORWARD(ibv_reg_mr, pd, addr, length, access);
}
ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  FORWARD(ibv_reg_mr_iova2, pd, addr, length, iova, access);
}
const char* ibv_wc_status_str(ibv_wc_status status) { FORWARD(ibv_wc_status_str, status); }
