/* Hands three KV blocks from a prefill endpoint to a decode endpoint, with the C API.
 *
 *   cc hand_over.c -o hand_over $(pkg-config --cflags --libs npulink-c)
 *
 * It needs a running npulinkd. In a real deployment the two ends are in different processes.
 */

#include <npulink/npulink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kTensors = 2, kBlocks = 32, kBlockBytes = 16 * 4 * 64 * 2, kCache = 0, kTimeoutMs = 10000 };

static void Check(npulink_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", npulink_error_message(error));
  npulink_error_free(error);
  _Exit(1);
}

static npulink_endpoint* OpenWithCache(npulink_session* session, uint64_t cluster_id,
                                       const char* name, void** tensors) {
  const npulink_endpoint_options options = {
      .size = sizeof(options), .cluster_id = cluster_id, .name = npulink_text_of(name)};
  npulink_endpoint* endpoint = NULL;
  Check(npulink_endpoint_open(session, &options, &endpoint));

  for (int i = 0; i < kTensors; ++i) {
    Check(
        npulink_session_allocate(session, NPULINK_HOST_MEMORY, kBlocks * kBlockBytes, &tensors[i]));
  }
  const npulink_cache_layout cache = {.size = sizeof(cache),
                                      .tensors = tensors,
                                      .tensor_count = kTensors,
                                      .blocks = kBlocks,
                                      .block_bytes = kBlockBytes};
  Check(npulink_endpoint_register_cache(endpoint, kCache, &cache));
  return endpoint;
}

int main(void) {
  const char* const prefill_name = "127.0.0.1:7000";
  const uint64_t prefill_id = 1;
  const uint64_t from[] = {3, 4, 11};
  const uint64_t to[] = {7, 0, 1};
  const npulink_kv_layout layout = {.size = sizeof(layout),
                                    .element_type = npulink_text_of("float16"),
                                    .element_bytes = 2,
                                    .layers = 1,
                                    .tensors_per_layer = kTensors,
                                    .kv_heads = 4,
                                    .head_size = 64,
                                    .block_tokens = 16,
                                    .tp_size = 1};
  const npulink_kv_cache source = {
      .size = sizeof(source), .id = kCache, .layout = &layout, .blocks = {from, 3}};
  const npulink_kv_cache destination = {
      .size = sizeof(destination), .id = kCache, .layout = &layout, .blocks = {to, 3}};

  npulink_session* session = NULL;
  Check(npulink_session_attach(npulink_text_of(""), &session));
  void* computed[kTensors];
  void* landed[kTensors];
  npulink_endpoint* const prefill = OpenWithCache(session, prefill_id, prefill_name, computed);
  npulink_endpoint* const decode = OpenWithCache(session, 2, "", landed);
  for (int i = 0; i < kTensors * kBlocks * kBlockBytes; ++i) {
    ((uint8_t*)computed[i % kTensors])[i / kTensors] = (uint8_t)(i % 251 + 1);
  }

  const npulink_offer_options offered = {.size = sizeof(offered),
                                         .key = npulink_text_of("request-1"),
                                         .caches = &source,
                                         .cache_count = 1,
                                         .lease_ms = kTimeoutMs};
  npulink_operation* offer = NULL;
  Check(npulink_endpoint_start_offer(prefill, &offered, &offer));

  const npulink_link_target target = {.size = sizeof(target),
                                      .name = npulink_text_of(prefill_name)};
  npulink_link_result link;
  Check(npulink_endpoint_link(decode, &target, 1, kTimeoutMs, &link));
  Check(link.error);

  const npulink_claim_options claimed = {.size = sizeof(claimed),
                                         .key = offered.key,
                                         .sources = &prefill_id,
                                         .source_count = 1,
                                         .caches = &destination,
                                         .cache_count = 1,
                                         .timeout_ms = kTimeoutMs};
  npulink_operation* claim = NULL;
  Check(npulink_endpoint_start_claim(decode, &claimed, &claim));
  Check(npulink_operation_wait(claim));
  Check(npulink_operation_wait(offer));

  int right = 0;
  for (int i = 0; i < kTensors * 3; ++i) {
    right += memcmp((char*)landed[i / 3] + to[i % 3] * kBlockBytes,
                    (char*)computed[i / 3] + from[i % 3] * kBlockBytes, kBlockBytes) == 0;
  }
  printf("%d of %d blocks are right\n", right, kTensors * 3);

  npulink_operation_release(claim);
  npulink_operation_release(offer);
  npulink_endpoint_release(decode);
  npulink_endpoint_release(prefill);
  npulink_session_release(session);
  return right == kTensors * 3 ? 0 : 1;
}
