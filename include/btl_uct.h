// Written by cbindgen from src/ompi. To update it, run `make header`.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct mca_btl_base_component_3_0_0_t mca_btl_base_component_3_0_0_t;
typedef struct mca_btl_base_descriptor_t mca_btl_base_descriptor_t;
typedef struct mca_btl_base_endpoint_t mca_btl_base_endpoint_t;
typedef struct mca_btl_base_module_t mca_btl_base_module_t;
typedef struct mca_btl_base_registration_handle_t mca_btl_base_registration_handle_t;
typedef struct opal_bitmap_t opal_bitmap_t;
typedef struct opal_convertor_t opal_convertor_t;
typedef struct opal_proc_t opal_proc_t;

// Room for the list item at the start of a descriptor, in any build. Open MPI never touches it.
#define BTL_UCT_DESCRIPTOR_PREFIX 128

#define BTL_UCT_PARAMETERS 13

#define BTL_UCT_SUCCESS 0

#define BTL_UCT_ERR_OUT_OF_RESOURCE -2

#define BTL_UCT_ERR_NOT_SUPPORTED -8

#define BTL_UCT_ERR_UNREACH -12

// pml/ob1's tag for a whole message that awaits matching.
#define BTL_UCT_TAG_MATCH 65

#define BTL_UCT_DES_FLAGS_BTL_OWNERSHIP 2

#define BTL_UCT_DES_SEND_ALWAYS_CALLBACK 4

#define BTL_UCT_DES_FLAGS_SIGNAL 64

#define BTL_UCT_FLAGS_ATOMIC_OPS 32768

#define BTL_UCT_FLAGS_ATOMIC_FOPS 65536

#define BTL_UCT_REG_FLAG_REMOTE_READ 2

#define BTL_UCT_REG_FLAG_REMOTE_WRITE 4

#define BTL_UCT_ATOMIC_ADD 1

#define BTL_UCT_ATOMIC_AND 17

#define BTL_UCT_ATOMIC_OR 18

#define BTL_UCT_ATOMIC_XOR 20

#define BTL_UCT_ATOMIC_SWAP 26

#define BTL_UCT_ATOMIC_FLAG_32BIT 1

#define BTL_UCT_ATOMIC_FLAG_FLOAT 2

enum coll_uct_kind {
  COLL_UCT_KIND_BARRIER,
  COLL_UCT_KIND_BROADCAST,
  COLL_UCT_KIND_REDUCE,
  COLL_UCT_KIND_ALLREDUCE,
  COLL_UCT_KIND_ALLGATHER,
  COLL_UCT_KIND_ALLTOALL,
};

enum coll_uct_operator {
  COLL_UCT_OPERATOR_SUM,
  COLL_UCT_OPERATOR_MIN,
  COLL_UCT_OPERATOR_MAX,
};

enum coll_uct_element {
  COLL_UCT_ELEMENT_SIGNED,
  COLL_UCT_ELEMENT_UNSIGNED,
  COLL_UCT_ELEMENT_FLOAT,
};

enum spml_uct_atomic {
  SPML_UCT_ATOMIC_ADD,
  SPML_UCT_ATOMIC_AND,
  SPML_UCT_ATOMIC_OR,
  SPML_UCT_ATOMIC_XOR,
  SPML_UCT_ATOMIC_SWAP,
  SPML_UCT_ATOMIC_COMPARE_SWAP,
};

// One communicator's state. MPI lets one thread at a time be in a blocking collective on it.
struct coll_uct_team;

struct MemoryHooks;

struct spml_uct_context;

// One of a process's UCT workers: a context, or the one-sided service.
struct WorkerId;

// The numbers in a module, from `btl_eager_limit` on.
struct btl_uct_module_limits {
  size_t eager_limit;
  size_t rndv_eager_limit;
  size_t max_send_size;
  size_t rdma_pipeline_send_length;
  size_t rdma_pipeline_frag_size;
  size_t min_rdma_pipeline_size;
  uint32_t exclusivity;
  uint32_t latency;
  uint32_t bandwidth;
  uint32_t flags;
  uint32_t atomic_flags;
  size_t registration_handle_size;
  size_t get_limit;
  size_t get_alignment;
  size_t put_limit;
  size_t put_alignment;
  size_t get_local_registration_threshold;
  size_t put_local_registration_threshold;
};

// A process, as its launcher names it.
struct btl_uct_name {
  uint32_t job;
  uint32_t rank;
};

// What the shim knows of the job.
struct btl_uct_job {
  struct btl_uct_name name;
  const char *host_name;
  const char *host_version;
  // The folder of Open MPI's own components.
  const char *host_components;
  // The value of the `btl` parameter, and the name under which we were loaded.
  const char *btl_list;
  const char *component_name;
  uint32_t ranks;
  uint32_t local_ranks;
  bool threads;
};

typedef void (*btl_uct_error_callback)(mca_btl_base_module_t*, int32_t, opal_proc_t*, char*);

typedef void (*btl_uct_rdma_callback)(mca_btl_base_module_t*,
                                      mca_btl_base_endpoint_t*,
                                      void*,
                                      mca_btl_base_registration_handle_t*,
                                      void*,
                                      void*,
                                      int);

// A parameter as the user typed it, and its default.
struct coll_uct_value {
  const char *typed;
  const char *default_value;
};

struct coll_uct_parameters {
  struct coll_uct_value priority;
  struct coll_uct_value radix;
  struct coll_uct_value size_limit;
  struct coll_uct_value banks;
  struct coll_uct_value communicators;
  struct coll_uct_value barrier;
  struct coll_uct_value allgather;
};

// A buffer that a rank does not use may be null.
struct coll_uct_call {
  enum coll_uct_kind kind;
  int root;
  // The bytes of one rank's contribution; in an all-to-all, to one rank.
  size_t block;
  const void *input;
  void *output;
  // For a reduction.
  enum coll_uct_operator op;
  enum coll_uct_element element;
  size_t element_size;
};

// Starts the shim's request.
struct coll_uct_request {
  void (*complete)(struct coll_uct_request*);
};

// A parameter or a counter.
struct btl_uct_description {
  const char *name;
  const char *help;
  // Null for a counter.
  const char *default_value;
  // The `ompi_info` level, from 1.
  uint8_t level;
};

// The functions of Open MPI's OpenSHMEM that we call.
struct spml_uct_host {
  // Gathers this many bytes from each PE.
  int (*allgather)(void*, void*, int);
  // Has Open MPI pass a PE's key for an address to [`mca_spml_uct_learn_key`].
  int (*fetch_key)(const void*, int);
  // The OpenSHMEM routine that the program is in, or null.
  const char *(*calling_routine)(void);
};

// Tells without a call that no buffer can be on a device.
struct btl_uct_accelerator {
  // Where Open MPI keeps its function that asks where a buffer is.
  const size_t *check_addr;
  // That function in a job without an accelerator, and otherwise 0.
  size_t without_devices;
};

// Room for Open MPI's `mca_btl_base_component_t`, which the shim fills in when the library loads.
// It is defined here because the linker exports only what Rust defines.
struct btl_uct_component_storage {
  uint64_t words[35];
};

// Where a convertor keeps what tells its next byte, so that a small send needs no call to find it.
struct btl_uct_convertor_layout {
  uint32_t flags;
  // The data is in one piece of host memory if the flags, under `mask`, equal `gapless`.
  uint32_t mask;
  uint32_t gapless;
  uint32_t base;
  uint32_t converted;
  uint32_t datatype;
  // Within the datatype.
  uint32_t lower_bound;
};

struct btl_uct_segment {
  uint8_t *address;
  uint64_t len;
};

typedef void (*btl_uct_send_callback)(mca_btl_base_module_t*,
                                      mca_btl_base_endpoint_t*,
                                      mca_btl_base_descriptor_t*,
                                      int);

// The fields of a descriptor, from `des_segments` on.
struct btl_uct_descriptor_fields {
  struct btl_uct_segment *segments;
  size_t segment_count;
  btl_uct_send_callback callback;
  void *callback_data;
  void *context;
  uint32_t flags;
  uint8_t order;
};







// Makes a stub's component struct work as this library's own.
void mca_btl_uct_adopt(mca_btl_base_component_3_0_0_t *component);

// Opens the lanes and publishes their addresses. False if the BTL has no part in this job. An error
// ends the process if the `btl` list names the BTL.
bool mca_btl_uct_open(mca_btl_base_module_t *module,
                      struct btl_uct_module_limits *module_limits,
                      const struct btl_uct_job *job);

int mca_btl_uct_register_error(mca_btl_base_module_t *module, btl_uct_error_callback callback);

int mca_btl_uct_finalize(mca_btl_base_module_t *_module);

// Sets the defaults, but for the flags. A 0 is filled in from the lanes when the module opens.
void mca_btl_uct_default_limits(struct btl_uct_module_limits *limits);

// A peer that no lane reaches gets a null endpoint, so that another BTL can take it.
int mca_btl_uct_add_procs(mca_btl_base_module_t *_module,
                          size_t count,
                          opal_proc_t **processes,
                          mca_btl_base_endpoint_t **endpoints,
                          opal_bitmap_t *reachable);

// The peers are free to exit from now on; their endpoints are closed when they do.
int mca_btl_uct_del_procs(mca_btl_base_module_t *_module,
                          size_t count,
                          opal_proc_t **_processes,
                          mca_btl_base_endpoint_t **endpoints);

// Prints the route to one peer, or with a null endpoint to all, and the counts.
void mca_btl_uct_dump(mca_btl_base_module_t *_module,
                      mca_btl_base_endpoint_t *endpoint,
                      int _verbose);

// Only pml/ob1 asks for exactly `REMOTE_READ`, for a long message. Null then makes it send frames.
mca_btl_base_registration_handle_t *mca_btl_uct_reg_mem(mca_btl_base_module_t *_module,
                                                        mca_btl_base_endpoint_t *endpoint,
                                                        void *base,
                                                        size_t size,
                                                        uint32_t flags);

int mca_btl_uct_dereg_mem(mca_btl_base_module_t *_module,
                          mca_btl_base_registration_handle_t *handle);

int mca_btl_uct_put(mca_btl_base_module_t *_module,
                    mca_btl_base_endpoint_t *endpoint,
                    void *local,
                    uint64_t address,
                    mca_btl_base_registration_handle_t *local_handle,
                    mca_btl_base_registration_handle_t *handle,
                    size_t size,
                    int _flags,
                    int _order,
                    btl_uct_rdma_callback callback,
                    void *context,
                    void *data);

int mca_btl_uct_get(mca_btl_base_module_t *_module,
                    mca_btl_base_endpoint_t *endpoint,
                    void *local,
                    uint64_t address,
                    mca_btl_base_registration_handle_t *local_handle,
                    mca_btl_base_registration_handle_t *handle,
                    size_t size,
                    int _flags,
                    int _order,
                    btl_uct_rdma_callback callback,
                    void *context,
                    void *data);

int mca_btl_uct_aop(mca_btl_base_module_t *module,
                    mca_btl_base_endpoint_t *endpoint,
                    uint64_t address,
                    mca_btl_base_registration_handle_t *handle,
                    unsigned int op,
                    uint64_t operand,
                    int flags,
                    int order,
                    btl_uct_rdma_callback callback,
                    void *context,
                    void *data);

int mca_btl_uct_afop(mca_btl_base_module_t *_module,
                     mca_btl_base_endpoint_t *endpoint,
                     void *local,
                     uint64_t address,
                     mca_btl_base_registration_handle_t *local_handle,
                     mca_btl_base_registration_handle_t *handle,
                     unsigned int op,
                     uint64_t operand,
                     int flags,
                     int _order,
                     btl_uct_rdma_callback callback,
                     void *context,
                     void *data);

int mca_btl_uct_acswap(mca_btl_base_module_t *_module,
                       mca_btl_base_endpoint_t *endpoint,
                       void *local,
                       uint64_t address,
                       mca_btl_base_registration_handle_t *local_handle,
                       mca_btl_base_registration_handle_t *handle,
                       uint64_t compare,
                       uint64_t value,
                       int flags,
                       int _order,
                       btl_uct_rdma_callback callback,
                       void *context,
                       void *data);

// Waits for the operations on windows, of every thread and to every peer.
int mca_btl_uct_flush(mca_btl_base_module_t *_module, mca_btl_base_endpoint_t *_endpoint);

// Returns null while too much is queued for the peer.
mca_btl_base_descriptor_t *mca_btl_uct_alloc(mca_btl_base_module_t *_module,
                                             mca_btl_base_endpoint_t *endpoint,
                                             uint8_t _order,
                                             size_t size,
                                             uint32_t flags);

int mca_btl_uct_free(mca_btl_base_module_t *_module, mca_btl_base_descriptor_t *descriptor);

// Contiguous data stays where it is, as a second segment.
mca_btl_base_descriptor_t *mca_btl_uct_prepare_src(mca_btl_base_module_t *_module,
                                                   mca_btl_base_endpoint_t *endpoint,
                                                   opal_convertor_t *convertor,
                                                   uint8_t _order,
                                                   size_t reserve,
                                                   size_t *size,
                                                   uint32_t flags);

// Returns 1 if the message has left and no callback follows, and otherwise 0.
int mca_btl_uct_send(mca_btl_base_module_t *_module,
                     mca_btl_base_endpoint_t *endpoint,
                     mca_btl_base_descriptor_t *descriptor,
                     uint8_t tag);

// Returns 0 if the message has left. If not, the convertor has not moved, and `descriptor`, unless
// null, gets one to send it with, or null.
int mca_btl_uct_sendi(mca_btl_base_module_t *module,
                      mca_btl_base_endpoint_t *endpoint,
                      opal_convertor_t *convertor,
                      void *header,
                      size_t header_size,
                      size_t payload_size,
                      uint8_t order,
                      uint32_t flags,
                      uint8_t tag,
                      mca_btl_base_descriptor_t **descriptor);

// Returns the priority, and at 0 opens nothing. Call it before the launcher's exchange of addresses.
// An error ends the process.
int mca_coll_uct_open(const struct coll_uct_parameters *parameters,
                      bool is_listed);

// No team is used afterwards.
void mca_coll_uct_close(void);

// Null if `number`, which is the same on all of the communicator's ranks, is past the limit.
// `world_rank` takes `communicator` and one of its ranks, for as long as the team lives.
struct coll_uct_team *mca_coll_uct_join(uint32_t number,
                                        int rank,
                                        int ranks,
                                        void *communicator,
                                        int (*world_rank)(void*, int));

// Call it before the communicator's number is free for another.
void mca_coll_uct_leave(struct coll_uct_team *team);

// Whether a call is for us. It looks at neither buffer, and all ranks answer alike.
bool mca_coll_uct_takes(const struct coll_uct_team *team, const struct coll_uct_call *call);

// Does a call that we take. With a request it only starts it, and has read the input when it returns.
void mca_coll_uct_run(const struct coll_uct_team *team,
                      const struct coll_uct_call *call,
                      struct coll_uct_request *request);

// The name is null past the last counter.
struct btl_uct_description mca_btl_uct_counter(size_t index);

uint64_t mca_btl_uct_count(size_t index);

struct btl_uct_description mca_btl_uct_parameter(size_t index);

int mca_btl_uct_component_progress(void);

extern void btl_uct_shim_adopt(mca_btl_base_component_3_0_0_t *component);

// Calls Open MPI's handler for `tag`. False if there is none.
extern bool btl_uct_shim_deliver(uint8_t tag,
                                 const uint8_t *message,
                                 size_t len,
                                 mca_btl_base_endpoint_t *endpoint);

// Where the convertor's next byte lies, if the rest follows it in host memory; else null.
extern uint8_t *btl_uct_shim_contiguous(opal_convertor_t *convertor);

// Moves the convertor on by up to `len` bytes, copying them unless `into` is null. Returns how many.
extern size_t btl_uct_shim_pack(opal_convertor_t *convertor,
                                uint8_t *into,
                                size_t len);

extern struct btl_uct_name btl_uct_shim_name(opal_proc_t *process);

extern void btl_uct_shim_set_bit(opal_bitmap_t *bitmap, size_t index);

extern bool btl_uct_shim_publish(const char *key, const uint8_t *value, size_t len);

// What a peer published, to be freed; or null. Unless it `may_wait`, only what is here already.
extern uint8_t *btl_uct_shim_look_up(const char *key,
                                     struct btl_uct_name name,
                                     bool may_wait,
                                     size_t *len);

// The parameter files that `mca_base_<name>` lists, between commas; or null.
extern const char *btl_uct_shim_file_list(const char *name);

// Calls `on_line` with each name and value of a parameter file, if it exists.
extern void btl_uct_shim_parse_file(const char *path, void (*on_line)(const char*, const char*));

// Reads a value of `btl_uct_flags`. False if it is none.
extern bool btl_uct_shim_parse_flags(const char *text, uint32_t *flags);

// Gives `osc_rdma_<name>` the `value` unless the user set it, and writes back the one in force.
// False if there is no such parameter.
extern bool btl_uct_shim_set_osc_default(const char *name, uint64_t *value);

// Copies between device memory and host memory. Returns Open MPI's status.
extern int btl_uct_shim_device_copy(void *to, const void *from, size_t len);

// Shows `text` at most once on a node for each topic.
extern void btl_uct_shim_show(const char *topic, const char *text, bool ends_job);

// Collective. An error ends the process.
void mca_spml_uct_open(struct spml_uct_host host);

// Returns the key to give to other PEs, which lives until the close. The first segment is the heap,
// and nothing is in it yet.
const uint8_t *mca_spml_uct_register(void *start, size_t len, size_t *key_len);

// Collective. Open MPI's last quiet covers only the default context, so all PEs first finish the rest.
void mca_spml_uct_deregister(void *start);

// Segments count from 0, in order of registration.
void mca_spml_uct_learn_key(uint32_t segment, int pe, const uint8_t *key, size_t len);

// Call it before OpenSHMEM's last barrier: any PE that has passed that may close its engine.
void mca_spml_uct_prepare_close(void);

void mca_spml_uct_close(void);

struct spml_uct_context *mca_spml_uct_create_context(bool threads);

void mca_spml_uct_destroy_context(struct spml_uct_context *context);

void mca_spml_uct_quiet(const struct spml_uct_context *context);

void mca_spml_uct_fence(const struct spml_uct_context *context);

// A `blocking` put has let go of its source when it returns.
void mca_spml_uct_put(const struct spml_uct_context *context,
                      void *target,
                      size_t len,
                      void *source,
                      int pe,
                      bool blocking);

void mca_spml_uct_get(const struct spml_uct_context *context,
                      void *source,
                      size_t len,
                      void *target,
                      int pe,
                      bool blocking);

// The old value goes to `fetched` unless that is null: by the return if `blocking`, or by a quiet.
void mca_spml_uct_atomic(const struct spml_uct_context *context,
                         void *target,
                         void *fetched,
                         uint64_t operand,
                         size_t size,
                         int pe,
                         enum spml_uct_atomic op,
                         uint64_t expected,
                         bool blocking);

// A put, and once it has landed an addition to the 64-bit word at `signal` or a store into it.
void mca_spml_uct_put_signal(const struct spml_uct_context *context,
                             void *target,
                             size_t len,
                             void *source,
                             void *signal,
                             uint64_t operand,
                             bool adds,
                             int pe,
                             bool blocking);

// Where a PE's copy of a symmetric address is mapped, or null.
void *mca_spml_uct_pointer(const void *address, int pe);

// Ends the job unless a wait or a test could ever see another PE's store to `address`.
void mca_spml_uct_check_wait(const void *address, int comparison, bool is_valid);

// Ends the job with a message that names the running routine.
void mca_spml_uct_refuse(const char *routine, const char *why);
