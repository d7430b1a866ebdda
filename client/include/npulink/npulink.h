/* The C API of npulink, which is all that libnpulink exports. It needs C99 or C++.
 *
 * The C++ headers beside this one are a thin layer over it, and state each call's contract. The
 * names match: npulink_endpoint_register_cache is Endpoint::RegisterCache.
 *
 * - A call that can fail returns an error, or NULL for success. The caller frees the error.
 * - A struct whose first field is `size` may grow. Set that to its sizeof, and zero the fields that
 *   you do not use. The elements of an array all have the size of the first.
 * - Arguments are only borrowed for the call. Each handle that a call gives must be released, in
 *   any order, and releasing NULL does nothing.
 * - Any thread may make any call. Times are in milliseconds.
 */

#ifndef NPULINK_NPULINK_H_
#define NPULINK_NPULINK_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct npulink_error npulink_error;
typedef struct npulink_session npulink_session;
typedef struct npulink_endpoint npulink_endpoint;
typedef struct npulink_operation npulink_operation;

/* The bytes need no terminator. */
typedef struct npulink_text {
  const char* data;
  size_t length;
} npulink_text;

static inline npulink_text npulink_text_of(const char* terminated) {
  const npulink_text text = {terminated, strlen(terminated)};
  return text;
}

/* The result is the library's release, such as "0.2.0". */
const char* npulink_version(void);

/* Errors. The codes are gRPC's, and session.h says what each means here. */

enum {
  NPULINK_OK = 0,
  NPULINK_CANCELLED = 1,
  NPULINK_UNKNOWN = 2,
  NPULINK_INVALID_ARGUMENT = 3,
  NPULINK_DEADLINE_EXCEEDED = 4,
  NPULINK_NOT_FOUND = 5,
  NPULINK_ALREADY_EXISTS = 6,
  NPULINK_PERMISSION_DENIED = 7,
  NPULINK_RESOURCE_EXHAUSTED = 8,
  NPULINK_FAILED_PRECONDITION = 9,
  NPULINK_ABORTED = 10,
  NPULINK_OUT_OF_RANGE = 11,
  NPULINK_UNIMPLEMENTED = 12,
  NPULINK_INTERNAL = 13,
  NPULINK_UNAVAILABLE = 14,
  NPULINK_DATA_LOSS = 15
};

/* These three take NULL too. The message names the cause, and lasts as long as the error. */
int npulink_error_code(const npulink_error* error);
const char* npulink_error_message(const npulink_error* error);
void npulink_error_free(npulink_error* error);

/* A host function fails with an error of its own. The details that it adds come back in the error
 * that reports its task. The last call gives false past the last detail. */
npulink_error* npulink_error_new(int code, npulink_text message);
void npulink_error_add_detail(npulink_error* error, npulink_text name, npulink_text value);
bool npulink_error_detail(const npulink_error* error, size_t index, npulink_text* name,
                          npulink_text* value);

/* Sessions. */

/* This stands for host memory where a device id is due. */
#define NPULINK_HOST_MEMORY (-1)

typedef struct npulink_device {
  int32_t id;
  int32_t physical_id;
  uint64_t total_bytes;
} npulink_device;

enum {
  NPULINK_CHANNEL_READY = 0,
  NPULINK_CHANNEL_CONNECTING = 1,
  NPULINK_CHANNEL_FAILED = 2,
  NPULINK_CHANNEL_TIMED_OUT = 3
};

/* An empty `socket` means $NPULINK_SOCKET, or else /run/npulink/npulink.sock. */
npulink_error* npulink_session_attach(npulink_text socket, npulink_session** session);
/* This one lasts as long as the process, and releasing it does nothing. */
npulink_error* npulink_session_default(npulink_session** session);
void npulink_session_release(npulink_session* session);

/* These results last as long as the handle. */
const npulink_device* npulink_session_devices(const npulink_session* session, size_t* count);
const char* npulink_session_soc_name(const npulink_session* session);
const char* npulink_session_node_address(const npulink_session* session);

npulink_error* npulink_session_allocate(npulink_session* session, int device, size_t bytes,
                                        void** address);
npulink_error* npulink_session_free(npulink_session* session, void* address);
npulink_error* npulink_session_free_bytes(npulink_session* session, int device, uint64_t* bytes);
npulink_error* npulink_session_allocation_of(npulink_session* session, const void* address,
                                             size_t bytes, uint64_t* allocation);
/* `statuses` gets one of NPULINK_CHANNEL_* for each channel. */
npulink_error* npulink_session_await_channels(npulink_session* session, const uint64_t* channels,
                                              size_t count, int64_t patience_ms, uint8_t* statuses);
npulink_error* npulink_session_close_channels(npulink_session* session, const uint64_t* channels,
                                              size_t count);

/* Endpoints and their memory. */

enum { NPULINK_ENDPOINT_LAST_PIECE_WINS = 1 };

typedef struct npulink_endpoint_options {
  size_t size;
  uint64_t cluster_id;
  /* Others link to this `ip:port`, unless it is empty. No port is bound. */
  npulink_text name;
  int32_t device;
  uint32_t flags;
} npulink_endpoint_options;

enum { NPULINK_LAYOUT_HEADS_FIRST = 1 };

/* The fields from `tp_rank` on may be left zero. */
typedef struct npulink_kv_layout {
  size_t size;
  npulink_text element_type;
  uint32_t element_bytes;
  uint32_t layers;
  uint32_t tensors_per_layer;
  uint32_t kv_heads;
  uint32_t head_size;
  uint32_t block_tokens;
  uint32_t tp_size;
  uint32_t tp_rank;
  uint32_t pp_size;
  uint32_t pp_rank;
  uint32_t first_layer;
  uint32_t flags;
  npulink_text packing;
} npulink_kv_layout;

/* Peers reach such a cache only through offers. */
enum { NPULINK_CACHE_OFFERS_ONLY = 1 };

typedef struct npulink_cache_layout {
  size_t size;
  void* const* tensors;
  size_t tensor_count;
  uint64_t blocks;
  uint64_t block_bytes;
  /* 0 means `block_bytes`. */
  uint64_t block_stride;
  /* This may be NULL. */
  const npulink_kv_layout* contents;
  uint64_t flags;
} npulink_cache_layout;

npulink_error* npulink_endpoint_open(npulink_session* session,
                                     const npulink_endpoint_options* options,
                                     npulink_endpoint** endpoint);
npulink_error* npulink_endpoint_close(npulink_endpoint* endpoint);
/* Closes it, unless that has been done. */
void npulink_endpoint_release(npulink_endpoint* endpoint);
npulink_error* npulink_endpoint_rename(npulink_endpoint* endpoint, npulink_text name);

npulink_error* npulink_endpoint_register_cache(npulink_endpoint* endpoint, uint64_t id,
                                               const npulink_cache_layout* layout);
npulink_error* npulink_endpoint_register_region(npulink_endpoint* endpoint, void* address,
                                                size_t bytes, uint64_t* region);
npulink_error* npulink_endpoint_unregister_cache(npulink_endpoint* endpoint, uint64_t id);
npulink_error* npulink_endpoint_unregister_region(npulink_endpoint* endpoint, uint64_t region);

/* Links and channels. */

typedef struct npulink_link_target {
  size_t size;
  uint64_t cluster_id;
  npulink_text name;
  uint64_t link;
} npulink_link_target;

typedef struct npulink_link_result {
  npulink_error* error;
  uint64_t cluster_id;
  uint64_t link;
} npulink_link_result;

/* A transfer goes to this link or channel if `is_channel` is set, and else to this cluster id. */
typedef struct npulink_target {
  uint64_t id;
  bool is_channel;
} npulink_target;

enum {
  NPULINK_CHANNEL_DIALS = 1,
  NPULINK_CHANNEL_HOLDS_CLUSTER_ID = 2,
  /* Without this, `regions` is ignored and transfers may touch any of the endpoint's memory. */
  NPULINK_CHANNEL_ONLY_REGIONS = 4
};

typedef struct npulink_channel_options {
  size_t size;
  npulink_text key;
  npulink_text remote_ip;
  const uint64_t* regions;
  size_t region_count;
  uint32_t signals;
  uint32_t flags;
} npulink_channel_options;

/* If one of these two succeeds as a whole, each target has a result, whose error the caller frees.
 */
npulink_error* npulink_endpoint_link(npulink_endpoint* endpoint, const npulink_link_target* targets,
                                     size_t count, int64_t timeout_ms,
                                     npulink_link_result* results);
npulink_error* npulink_endpoint_unlink(npulink_endpoint* endpoint,
                                       const npulink_link_target* targets, size_t count, bool force,
                                       int64_t timeout_ms, npulink_error** results);
npulink_error* npulink_endpoint_resolve(npulink_endpoint* endpoint, npulink_target target,
                                        int64_t timeout_ms, uint64_t* channel);
npulink_error* npulink_endpoint_open_channels(npulink_endpoint* endpoint,
                                              const npulink_channel_options* options, size_t count,
                                              int64_t timeout_ms, uint64_t* channels);

/* Transfers. */

typedef struct npulink_range {
  uint64_t address;
  uint64_t length;
} npulink_range;

typedef struct npulink_rows {
  uint64_t count;
  uint64_t stride;
} npulink_rows;

enum {
  NPULINK_BLOCKS_ALL_TENSORS = 1,
  NPULINK_BLOCKS_WHOLE_BLOCKS = 2,
  /* Without this, `rows` is ignored and the part of each block is taken once. */
  NPULINK_BLOCKS_IN_ROWS = 4
};

typedef struct npulink_blocks {
  size_t size;
  uint64_t cache;
  uint32_t first_tensor;
  uint32_t tensor_count;
  const uint64_t* indices;
  size_t index_count;
  uint64_t offset;
  uint64_t length;
  uint64_t stride;
  npulink_rows rows[2];
  uint64_t flags;
} npulink_blocks;

/* A selection has `count` elements of one of the two arrays, and the other is NULL. */
typedef struct npulink_selection {
  const npulink_blocks* blocks;
  const npulink_range* ranges;
  size_t count;
} npulink_selection;

/* Only transfers on a stream take the last two. */
enum { NPULINK_TRANSFER_CHECKSUM = 1, NPULINK_TRANSFER_OVERLAP = 2, NPULINK_TRANSFER_CHAINED = 4 };

typedef struct npulink_transfer {
  size_t size;
  npulink_selection source;
  npulink_selection destination;
  int64_t timeout_ms;
  uint64_t flags;
} npulink_transfer;

/* These block until every byte is in place or the transfer is fenced. */
npulink_error* npulink_endpoint_pull(npulink_endpoint* endpoint, npulink_target target,
                                     const npulink_transfer* transfer);
npulink_error* npulink_endpoint_push(npulink_endpoint* endpoint, npulink_target target,
                                     const npulink_transfer* transfer);
npulink_error* npulink_endpoint_copy(npulink_endpoint* endpoint, const npulink_transfer* transfer);
npulink_error* npulink_endpoint_check_remote(npulink_endpoint* endpoint, uint64_t channel,
                                             npulink_range range, int64_t timeout_ms);

npulink_error* npulink_endpoint_start_pull(npulink_endpoint* endpoint, npulink_target target,
                                           const npulink_transfer* transfer,
                                           npulink_operation** operation);
npulink_error* npulink_endpoint_start_push(npulink_endpoint* endpoint, npulink_target target,
                                           const npulink_transfer* transfer,
                                           npulink_operation** operation);

/* Hand-overs. */

typedef struct npulink_block_list {
  const uint64_t* indices;
  size_t count;
} npulink_block_list;

typedef struct npulink_kv_cache {
  size_t size;
  uint64_t id;
  const npulink_kv_layout* layout;
  npulink_block_list blocks;
  uint64_t skipped_blocks;
} npulink_kv_cache;

#define NPULINK_ALL_LAYERS UINT32_MAX

enum {
  /* With this, only `ready_layers` layers may be read at first. Without it, all may. */
  NPULINK_OFFER_LAYER_BY_LAYER = 1,
  NPULINK_OFFER_GROWING = 2
};

typedef struct npulink_offer_options {
  size_t size;
  npulink_text key;
  const npulink_kv_cache* caches;
  size_t cache_count;
  int64_t lease_ms;
  npulink_text payload;
  /* 0 means 1. */
  uint32_t claimants;
  uint32_t ready_layers;
  uint64_t flags;
} npulink_offer_options;

enum { NPULINK_CLAIM_CHECKSUM = 1, NPULINK_CLAIM_KEEP_OFFER = 2, NPULINK_CLAIM_PARTIAL = 4 };

typedef struct npulink_claim_options {
  size_t size;
  npulink_text key;
  const uint64_t* sources;
  size_t source_count;
  /* There are none of these, or one for each source. */
  const uint64_t* links;
  size_t link_count;
  const npulink_kv_cache* caches;
  size_t cache_count;
  int64_t timeout_ms;
  /* 0 means 1. */
  uint32_t source_stages;
  uint32_t flags;
  /* On each link, claims with a higher one read first. It must fit in 32 bits. */
  int64_t priority;
} npulink_claim_options;

npulink_error* npulink_endpoint_start_offer(npulink_endpoint* endpoint,
                                            const npulink_offer_options* options,
                                            npulink_operation** offer);
npulink_error* npulink_endpoint_start_claim(npulink_endpoint* endpoint,
                                            const npulink_claim_options* options,
                                            npulink_operation** claim);
npulink_error* npulink_offer_set_ready(npulink_operation* offer, uint32_t layers);
npulink_error* npulink_offer_renew(npulink_operation* offer, int64_t lease_ms);
/* There is one list for all of the offer's caches, or one for each. */
npulink_error* npulink_offer_extend(npulink_operation* offer, const npulink_block_list* lists,
                                    size_t count, uint32_t ready_layers);
npulink_error* npulink_offer_finish(npulink_operation* offer, npulink_text payload);
/* The result is empty unless this is a claim that is done. It lasts as long as the handle. */
npulink_text npulink_operation_payload(npulink_operation* operation);
npulink_error* npulink_endpoint_start_reserve(npulink_endpoint* endpoint, npulink_target source,
                                              npulink_text key, int64_t timeout_ms,
                                              npulink_operation** reservation);
npulink_error* npulink_endpoint_start_release(npulink_endpoint* endpoint, npulink_target source,
                                              npulink_text key, int64_t timeout_ms,
                                              npulink_operation** release);
npulink_error* npulink_endpoint_reject(npulink_endpoint* endpoint, npulink_text key);

/* Operations. */

/* The error is NULL for success, and is only lent to the handler. */
typedef void (*npulink_handler)(void* data, const npulink_error* error);

/* Both give the operation's result. The second gives false, and no result, if it has not ended. */
npulink_error* npulink_operation_wait(npulink_operation* operation);
bool npulink_operation_await(npulink_operation* operation, int64_t patience_ms,
                             npulink_error** result);
/* This does not wait. The memory is fenced only when the operation has ended. */
void npulink_operation_request_cancel(npulink_operation* operation);
/* The handler is called exactly once. */
void npulink_operation_on_end(npulink_operation* operation, npulink_handler handler, void* data);
/* The work goes on. */
void npulink_operation_release(npulink_operation* operation);

/* Streams. */

typedef struct npulink_context npulink_context;
typedef struct npulink_stream npulink_stream;
typedef struct npulink_event npulink_event;
typedef struct npulink_resume npulink_resume;

/* As a time-out, this waits for as long as the daemon lives. */
#define NPULINK_FOREVER INT64_MAX

enum { NPULINK_CONTINUE_ON_FAILURE = 0, NPULINK_STOP_ON_FAILURE = 1 };
enum { NPULINK_AT_LEAST = 0, NPULINK_EQUAL = 1, NPULINK_AND = 2, NPULINK_NOR = 3 };
enum { NPULINK_SUM = 1, NPULINK_MAX = 2, NPULINK_MIN = 3 };
enum {
  NPULINK_INT8 = 1,
  NPULINK_INT16 = 2,
  NPULINK_INT32 = 3,
  NPULINK_FLOAT16 = 4,
  NPULINK_BFLOAT16 = 5,
  NPULINK_FLOAT32 = 6
};
enum {
  NPULINK_MEMORY_TASK = 0,
  NPULINK_CHANNEL_TASK = 1,
  NPULINK_WAIT_TASK = 2,
  NPULINK_HOST_FUNCTION_TASK = 3
};

typedef struct npulink_reduction {
  uint8_t operation;
  uint8_t element;
} npulink_reduction;

typedef struct npulink_task_failure {
  int32_t kind;
  uint32_t stream;
  uint64_t task;
} npulink_task_failure;

/* The library calls this once, when it has no more use for `data`. It may be NULL. */
typedef void (*npulink_dispose)(void* data);
/* The function owns `resume`. It finishes it, from any thread, and releases it. */
typedef void (*npulink_host_function)(void* data, npulink_resume* resume);

/* The result is false unless the error is a task's own failure. */
bool npulink_error_failed_task(const npulink_error* error, npulink_task_failure* failure);

npulink_error* npulink_context_create(npulink_session* session, int device,
                                      npulink_context** context);
void npulink_context_release(npulink_context* context);
bool npulink_context_equal(const npulink_context* one, const npulink_context* other);
int npulink_context_device(const npulink_context* context);
npulink_stream* npulink_context_default_stream(const npulink_context* context);
npulink_error* npulink_context_create_stream(npulink_context* context, int priority,
                                             npulink_stream** stream);
npulink_event* npulink_context_create_event(npulink_context* context);
npulink_error* npulink_context_synchronize(npulink_context* context, int64_t timeout_ms);
npulink_error* npulink_context_recover(npulink_context* context);
/* A NULL handler takes the last one away. */
void npulink_context_on_failure(npulink_context* context, npulink_handler handler, void* data,
                                npulink_dispose dispose);

void npulink_event_release(npulink_event* event);
npulink_context* npulink_event_context(const npulink_event* event);
npulink_error* npulink_event_synchronize(npulink_event* event, int64_t timeout_ms);
/* The time is that of CLOCK_MONOTONIC. */
npulink_error* npulink_event_query(npulink_event* event, bool* reached, int64_t* time_ns);

void npulink_stream_release(npulink_stream* stream);
uint32_t npulink_stream_id(const npulink_stream* stream);
int npulink_stream_priority(const npulink_stream* stream);
npulink_context* npulink_stream_context(const npulink_stream* stream);
npulink_error* npulink_stream_set_failure_mode(npulink_stream* stream, int mode);
npulink_error* npulink_stream_failure_mode(npulink_stream* stream, int* mode);

/* In the next three, `reduction` may be NULL. */
npulink_error* npulink_stream_copy(npulink_stream* stream, void* destination, const void* source,
                                   size_t bytes, const npulink_reduction* reduction);
npulink_error* npulink_stream_pull(npulink_stream* stream, const npulink_endpoint* endpoint,
                                   npulink_target target, const npulink_transfer* transfer,
                                   const npulink_reduction* reduction);
npulink_error* npulink_stream_push(npulink_stream* stream, const npulink_endpoint* endpoint,
                                   npulink_target target, const npulink_transfer* transfer,
                                   const npulink_reduction* reduction);
npulink_error* npulink_stream_fill(npulink_stream* stream, void* destination, uint8_t value,
                                   size_t bytes);
npulink_error* npulink_stream_write_value(npulink_stream* stream, uint64_t* word, uint64_t value);
npulink_error* npulink_stream_add_value(npulink_stream* stream, uint64_t* word, uint64_t value);
npulink_error* npulink_stream_wait_value(npulink_stream* stream, const uint64_t* word,
                                         int comparison, uint64_t value, int64_t timeout_ms);
npulink_error* npulink_stream_signal(npulink_stream* stream, const npulink_endpoint* endpoint,
                                     uint64_t channel, uint32_t index);
npulink_error* npulink_stream_wait_signal(npulink_stream* stream, const npulink_endpoint* endpoint,
                                          uint64_t channel, uint32_t index, int64_t timeout_ms);
npulink_error* npulink_stream_record(npulink_stream* stream, npulink_event* event);
npulink_error* npulink_stream_wait(npulink_stream* stream, npulink_event* event);

/* `dispose` is called also if this call fails, or the function never runs. */
npulink_error* npulink_stream_defer(npulink_stream* stream, npulink_host_function function,
                                    void* data, npulink_dispose dispose);
/* The result is NULL for success. Releasing one that was not finished fails its task. */
void npulink_resume_finish(npulink_resume* resume, const npulink_error* result);
void npulink_resume_release(npulink_resume* resume);

npulink_error* npulink_stream_synchronize(npulink_stream* stream, int64_t timeout_ms);
npulink_error* npulink_stream_query(npulink_stream* stream, bool* idle);
npulink_error* npulink_stream_abort(npulink_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* NPULINK_NPULINK_H_ */
