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

#define BTL_UCT_PARAMETERS 16

#define BTL_UCT_SUCCESS 0

#define BTL_UCT_ERR_OUT_OF_RESOURCE -2

#define BTL_UCT_ERR_NOT_SUPPORTED -8

#define BTL_UCT_ERR_UNREACH -12

// pml/ob1's tag for a whole message that awaits matching.
#define BTL_UCT_TAG_MATCH 65

#define BTL_UCT_DES_FLAGS_BTL_OWNERSHIP 2

#define BTL_UCT_DES_SEND_ALWAYS_CALLBACK 4

#define BTL_UCT_DES_FLAGS_SIGNAL 64

// From 5.0 on: ob1 may have a receiver get a message from a GPU's memory, or into it.
#define BTL_UCT_FLAGS_ACCELERATOR_GET 2048

#define BTL_UCT_FLAGS_ATOMIC_OPS 32768

#define BTL_UCT_FLAGS_ATOMIC_FOPS 65536

#define BTL_UCT_REG_FLAG_REMOTE_READ 2

#define BTL_UCT_REG_FLAG_REMOTE_WRITE 4

#define BTL_UCT_REG_FLAG_GPU 65536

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
  COLL_UCT_KIND_REDUCE_SCATTER,
};

// MPI's predefined operations.
enum btl_uct_operator
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  BTL_UCT_OPERATOR_SUM,
  BTL_UCT_OPERATOR_MIN,
  BTL_UCT_OPERATOR_MAX,
  BTL_UCT_OPERATOR_PRODUCT,
  BTL_UCT_OPERATOR_LOGICAL_AND,
  BTL_UCT_OPERATOR_LOGICAL_OR,
  BTL_UCT_OPERATOR_LOGICAL_XOR,
  BTL_UCT_OPERATOR_BIT_AND,
  BTL_UCT_OPERATOR_BIT_OR,
  BTL_UCT_OPERATOR_BIT_XOR,
  BTL_UCT_OPERATOR_MIN_LOCATION,
  BTL_UCT_OPERATOR_MAX_LOCATION,
  BTL_UCT_OPERATOR_REPLACE,
  BTL_UCT_OPERATOR_NO_OP,
};
#if __STDC_VERSION__ >= 202311L
typedef enum btl_uct_operator btl_uct_operator;
#else
typedef uint8_t btl_uct_operator;
#endif // __STDC_VERSION__ >= 202311L

// A kind of predefined datatype. Its size in bytes goes with it.
enum btl_uct_element
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  BTL_UCT_ELEMENT_SIGNED,
  BTL_UCT_ELEMENT_UNSIGNED,
  BTL_UCT_ELEMENT_FLOAT,
  BTL_UCT_ELEMENT_LOGICAL,
  BTL_UCT_ELEMENT_COMPLEX,
  BTL_UCT_ELEMENT_LONG_DOUBLE,
  BTL_UCT_ELEMENT_LONG_DOUBLE_COMPLEX,
  // An integer, and an `int` right behind it.
  BTL_UCT_ELEMENT_SIGNED_PAIR,
  // A `short`, two bytes that belong to neither unless it is packed, and an `int`.
  BTL_UCT_ELEMENT_SHORT_PAIR,
  // A float or a double, and an `int`.
  BTL_UCT_ELEMENT_FLOAT_PAIR,
  BTL_UCT_ELEMENT_LONG_DOUBLE_PAIR,
  // Two floats or two doubles.
  BTL_UCT_ELEMENT_REAL_PAIR,
  // Has no arithmetic.
  BTL_UCT_ELEMENT_OPAQUE,
};
#if __STDC_VERSION__ >= 202311L
typedef enum btl_uct_element btl_uct_element;
#else
typedef uint8_t btl_uct_element;
#endif // __STDC_VERSION__ >= 202311L

enum osc_uct_kind
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  OSC_UCT_KIND_PUT,
  OSC_UCT_KIND_GET,
  OSC_UCT_KIND_ACCUMULATE,
  OSC_UCT_KIND_GET_ACCUMULATE,
  // Its origin is the new value, and then the one to compare with.
  OSC_UCT_KIND_COMPARE_SWAP,
};
#if __STDC_VERSION__ >= 202311L
typedef enum osc_uct_kind osc_uct_kind;
#else
typedef uint8_t osc_uct_kind;
#endif // __STDC_VERSION__ >= 202311L

// MPI's error classes.
enum osc_uct_class {
  OSC_UCT_CLASS_SUCCESS,
  OSC_UCT_CLASS_RANK,
  OSC_UCT_CLASS_RMA_RANGE,
  OSC_UCT_CLASS_RMA_SYNC,
  OSC_UCT_CLASS_OP,
  OSC_UCT_CLASS_TYPE,
  OSC_UCT_CLASS_TRUNCATE,
  OSC_UCT_CLASS_RMA_FLAVOR,
  OSC_UCT_CLASS_RMA_ATTACH,
  OSC_UCT_CLASS_BASE,
  OSC_UCT_CLASS_DISP,
  OSC_UCT_CLASS_NO_MEM,
  OSC_UCT_CLASS_WIN,
  OSC_UCT_CLASS_PROC_FAILED,
  OSC_UCT_CLASS_OTHER,
};

enum osc_uct_step {
  // `count` blocks of `block` bytes, `stride` apart, from `displacement` on.
  OSC_UCT_STEP_BLOCKS,
  // What follows, up to its end, comes `count` times, `stride` apart.
  OSC_UCT_STEP_LOOP,
  OSC_UCT_STEP_END_OF_LOOP,
  // The datatype has `block` bytes, and its extent is `stride`.
  OSC_UCT_STEP_END,
};

enum osc_uct_answer {
  // Every rank answers so.
  OSC_UCT_ANSWER_LEAVE,
  OSC_UCT_ANSWER_TAKE,
  // The ranks may differ, and take the window only if none of them objects.
  OSC_UCT_ANSWER_AGREE,
  OSC_UCT_ANSWER_OBJECT,
};

enum osc_uct_flavor {
  OSC_UCT_FLAVOR_CREATED,
  OSC_UCT_FLAVOR_ALLOCATED,
  OSC_UCT_FLAVOR_DYNAMIC,
};

enum pml_uct_shape
#if __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // __STDC_VERSION__ >= 202311L
 {
  PML_UCT_SHAPE_CONTIGUOUS,
  // `count` blocks of `block` bytes, `stride` apart.
  PML_UCT_SHAPE_STRIDED,
  // Only Open MPI's convertor knows where the bytes are, or may touch them.
  PML_UCT_SHAPE_CONVERTED,
};
#if __STDC_VERSION__ >= 202311L
typedef enum pml_uct_shape pml_uct_shape;
#else
typedef uint8_t pml_uct_shape;
#endif // __STDC_VERSION__ >= 202311L

enum spml_uct_atomic {
  SPML_UCT_ATOMIC_ADD,
  SPML_UCT_ATOMIC_AND,
  SPML_UCT_ATOMIC_OR,
  SPML_UCT_ATOMIC_XOR,
  SPML_UCT_ATOMIC_SWAP,
  SPML_UCT_ATOMIC_COMPARE_SWAP,
};

// A persistent collective, apart from its buffers.
struct coll_uct_persistent;

// MPI lets one thread at a time be in a blocking collective on a communicator, so that sequence needs no lock.
struct coll_uct_team;

struct MemoryHooks;

struct osc_uct_window;

struct spml_uct_context;

// One of a process's UCT workers: a context, the one-sided service, or the dedicated context.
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
  uint32_t local_rank;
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

// Unless both are null, the block of each rank is so many times a call's `len`.
struct coll_uct_counts {
  const int *narrow;
  const size_t *wide;
};

struct coll_uct_call {
  enum coll_uct_kind kind;
  int root;
  // The bytes of a broadcast or a reduction, and otherwise those of one rank's block.
  size_t len;
  struct coll_uct_counts counts;
  // Whether the input lies in the output.
  bool is_in_place;
  // For a reduction.
  btl_uct_operator op;
  btl_uct_element element;
  size_t element_size;
};

// A buffer that a rank does not use may be null.
struct coll_uct_buffers {
  const void *input;
  void *output;
};

// Starts the shim's request.
struct coll_uct_request {
  void (*complete)(struct coll_uct_request*);
};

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

// The shim's functions. A `communicator` is one that has a team.
struct coll_uct_host {
  struct btl_uct_name (*name_of)(void *communicator, int rank);
  // Starts a message of the pml's, and returns its request, or null.
  void *(*post)(void *communicator,
                int rank,
                uint64_t sequence,
                void *bytes,
                size_t len,
                bool is_receive);
  // False if the request goes on. Otherwise it is freed, and `len` is what it received: 0 of a message that
  // was too long, and `SIZE_MAX` if it failed.
  bool (*test)(void *request, size_t *len);
  void (*combine)(btl_uct_operator operator,
                  btl_uct_element element,
                  size_t size,
                  void *into,
                  const void *from,
                  size_t len);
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

// To the shim it is only a pointer.
typedef void osc_uct_error;

// One side of an access.
struct osc_uct_data {
  // An address, or for the target 0. If the bytes are contiguous, the offset of the first is added.
  uint8_t *start;
  // The packed bytes.
  size_t size;
  // Null if the bytes are contiguous.
  const void *datatype;
};

// Is a part of the shim's request.
struct osc_uct_request {
  void (*complete)(struct osc_uct_request*, enum osc_uct_class);
  const char *call;
};

// One entry of a datatype's description.
struct osc_uct_entry {
  enum osc_uct_step step;
  size_t count;
  size_t block;
  ptrdiff_t stride;
  ptrdiff_t displacement;
};

// Gives the entry with this index.
typedef struct osc_uct_entry (*osc_uct_describe)(const void *datatype, size_t index);

// A side that the call lacks is all zeros.
struct osc_uct_call {
  osc_uct_kind kind;
  btl_uct_operator op;
  // The predefined type that the sides are made of, and its packed bytes. They are 0 if there is not one.
  btl_uct_element element;
  uint8_t element_size;
  int rank;
  ptrdiff_t displacement;
  struct osc_uct_data origin;
  struct osc_uct_data result;
  struct osc_uct_data target;
  // Null unless the call has one. It is completed even if the call fails, but then perhaps later.
  struct osc_uct_request *request;
  osc_uct_describe describe;
};

// Combines `len` bytes of elements, each of `size` bytes, into the first buffer.
typedef void (*osc_uct_combine)(btl_uct_operator operator,
                                btl_uct_element element,
                                size_t size,
                                void *into,
                                const void *from,
                                size_t len);

struct osc_uct_creation {
  enum osc_uct_flavor flavor;
  // For an allocated window it is set.
  void *base;
  size_t size;
  size_t alignment;
  ptrdiff_t unit;
  bool is_single_intrinsic;
  int rank;
  int ranks;
  void *communicator;
  // Gathers `len` bytes from each rank of `communicator` at all of them. False if that fails.
  bool (*allgather)(void*, const void*, void*, int);
  // The result.
  struct osc_uct_window *window;
};

// It travels in one register.
struct osc_uct_reduction {
  int rank;
  btl_uct_operator op;
  btl_uct_element element;
  uint8_t size;
};

// The shim fills in the fields up to `is_bare`, and keeps the struct in place until the request has ended.
struct pml_uct_request {
  // The first byte, or the convertor.
  uint8_t *start;
  size_t size;
  size_t count;
  // With a convertor, the address of the bytes if they are contiguous in a GPU's memory, and otherwise 0.
  size_t block;
  size_t stride;
  pml_uct_shape shape;
  // Whether its caller waits for it.
  bool is_blocking;
  // Whether it lies in no request of Open MPI. It is then not listed when it ends.
  bool is_bare;
  // Set in a bare one, once the fields below are.
  bool has_ended;
  bool is_truncated;
  bool is_cancelled;
  int32_t source;
  int32_t tag;
  size_t len;
  // The next that has ended.
  struct pml_uct_request *next;
};

struct pml_uct_received {
  int source;
  int tag;
  // -1 if the receive needs a request.
  ptrdiff_t len;
};

struct pml_uct_probe {
  uint32_t communicator;
  // What to look for, and then what was found.
  int source;
  int tag;
  // Whether it takes the message away from other receives.
  bool matches;
  size_t len;
  // For `mca_pml_uct_receive_probed`.
  size_t message;
};

// Tells without a call that no buffer can be on a device.
struct btl_uct_accelerator {
  // Where Open MPI keeps its function that asks where a buffer is.
  const size_t *check_addr;
  // That function in a job without an accelerator, and otherwise 0.
  size_t without_devices;
};

// Completes the requests of such a list.
typedef void (*pml_uct_complete)(struct pml_uct_request*);

struct pml_uct_context_id {
  uint64_t base;
  uint64_t sub;
};

// A communicator's remote group.
struct pml_uct_group {
  void *group;
  int size;
  // Only reads memory, so any thread may call it.
  struct btl_uct_name (*name_of)(void*, int);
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

// The communicator's `id` is the same on all of its ranks. Unless it `is_extended`, only its first word counts.
struct coll_uct_team *mca_coll_uct_join(void *communicator,
                                        const uint64_t (*id)[2],
                                        bool is_extended,
                                        int rank,
                                        int ranks);

// Gives the memory of its links back.
void mca_coll_uct_leave(struct coll_uct_team *_team);

// Whether a call with `total` bytes in its longer buffer is for us. All ranks answer alike.
bool mca_coll_uct_takes(const struct coll_uct_team *team,
                        const struct coll_uct_call *call,
                        size_t total);

// Does a call that we take. With a request it only starts it.
void mca_coll_uct_run(const struct coll_uct_team *team,
                      const struct coll_uct_call *call,
                      struct coll_uct_buffers buffers,
                      struct coll_uct_request *request);

// For a call that we take. All ranks prepare theirs in the same order.
struct coll_uct_persistent *mca_coll_uct_prepare(const struct coll_uct_team *team,
                                                 const struct coll_uct_call *call);

void mca_coll_uct_start(const struct coll_uct_team *team,
                        const struct coll_uct_persistent *persistent,
                        struct coll_uct_buffers buffers,
                        struct coll_uct_request *request);

void mca_coll_uct_discard(struct coll_uct_persistent *_persistent);

// 0 means off. An error ends the process.
int mca_coll_uct_priority(const struct coll_uct_parameters *parameters, bool is_listed);

// Leaves all collectives to the other components. That is a warning if the user `asked` for coll/uct itself.
void mca_coll_uct_decline(const char *why,
                          bool asked);

// Call it before the launcher's exchange of addresses. An error ends the process.
void mca_coll_uct_open(const struct coll_uct_parameters *parameters, struct coll_uct_host host);

// No team is used afterwards.
void mca_coll_uct_close(void);

// The name is null past the last counter.
struct btl_uct_description mca_btl_uct_counter(size_t index);

uint64_t mca_btl_uct_count(size_t index);

// False if this Open MPI cannot run the plugin. `has_spml` says that the program has OpenSHMEM, and
// that spml/uct was built. An error ends the process.
bool mca_hook_uct_open(bool has_spml);

// Starts the report with the job's line, and ends a job that requires more of us than we carry.
void mca_hook_uct_judge(void);

osc_uct_error *mca_osc_uct_access(const struct osc_uct_window *window,
                                  const struct osc_uct_call *call);

// Copies an operand of a compare-and-swap, which may be in a GPU's memory.
void mca_osc_uct_read(uint8_t *to, const uint8_t *from, size_t len);

// If the `osc` list names the component, call it before the launcher's exchange of addresses; an error then
// ends the process. Otherwise it opens nothing new, and returns false in a job without an engine.
bool mca_osc_uct_open(bool is_listed,
                      osc_uct_combine combine);

// All windows have been freed.
void mca_osc_uct_close(void);

// Whether to take a window although the `osc` list does not name the component: only if the BTL carries
// the messages among its ranks. `name_of` takes `group` and one of its ranks.
enum osc_uct_answer mca_osc_uct_vote(int ranks,
                                     void *group,
                                     struct btl_uct_name (*name_of)(void*, int));

// It is collective, and fails on all ranks or on none.
osc_uct_error *mca_osc_uct_create(struct osc_uct_creation *creation);

// The window is gone even if this fails.
osc_uct_error *mca_osc_uct_free(struct osc_uct_window *window);

osc_uct_error *mca_osc_uct_attach(const struct osc_uct_window *window, void *base, size_t size);

osc_uct_error *mca_osc_uct_detach(const struct osc_uct_window *window, const void *base);

// Frees the error. `window` is null while it is made and once it is freed.
enum osc_uct_class mca_osc_uct_report(const struct osc_uct_window *window,
                                      osc_uct_error *error,
                                      const char *call);

bool mca_osc_uct_short_put(const struct osc_uct_window *window,
                           const void *from,
                           size_t len,
                           ptrdiff_t displacement,
                           int rank);

bool mca_osc_uct_short_get(const struct osc_uct_window *window,
                           void *into,
                           size_t len,
                           ptrdiff_t displacement,
                           int rank);

// `into` is null unless it fetches.
bool mca_osc_uct_short_accumulate(const struct osc_uct_window *window,
                                  const void *from,
                                  void *into,
                                  size_t len,
                                  ptrdiff_t displacement,
                                  struct osc_uct_reduction how);

// `operands` are the new value, and the one to compare with.
bool mca_osc_uct_short_compare_swap(const struct osc_uct_window *window,
                                    const void *operands,
                                    void *into,
                                    ptrdiff_t displacement,
                                    struct osc_uct_reduction how);

osc_uct_error *mca_osc_uct_fence(const struct osc_uct_window *window, bool may_be_followed);

// `MPI_Win_post` if `exposes`, and otherwise `MPI_Win_start`. `ranks` are the window's, and not null.
osc_uct_error *mca_osc_uct_begin(const struct osc_uct_window *window,
                                 bool exposes,
                                 const ptrdiff_t *ranks,
                                 size_t count,
                                 bool is_checked);

osc_uct_error *mca_osc_uct_complete(const struct osc_uct_window *window);

// With a `flag`, it is `MPI_Win_test`.
osc_uct_error *mca_osc_uct_wait(const struct osc_uct_window *window, int *flag);

osc_uct_error *mca_osc_uct_lock(const struct osc_uct_window *window,
                                int rank,
                                bool is_exclusive,
                                bool is_checked);

osc_uct_error *mca_osc_uct_unlock(const struct osc_uct_window *window, int rank);

osc_uct_error *mca_osc_uct_lock_all(const struct osc_uct_window *window, bool is_checked);

osc_uct_error *mca_osc_uct_unlock_all(const struct osc_uct_window *window);

osc_uct_error *mca_osc_uct_flush(const struct osc_uct_window *window, int rank, bool is_local);

osc_uct_error *mca_osc_uct_flush_all(const struct osc_uct_window *window, bool is_local);

void mca_osc_uct_sync(const struct osc_uct_window *window);

struct btl_uct_description mca_btl_uct_parameter(size_t index);

// Sends a short message whole. False if it needs a request.
bool mca_pml_uct_send_now(const uint8_t *bytes,
                          size_t len,
                          uint32_t communicator,
                          int rank,
                          int tag,
                          bool is_blocking);

bool mca_pml_uct_send(struct pml_uct_request *request,
                      uint32_t communicator,
                      int rank,
                      int tag,
                      bool is_synchronous);

bool mca_pml_uct_receive(struct pml_uct_request *request,
                         uint32_t communicator,
                         int source,
                         int tag);

// Receives a short message whole. If it `may_spin`, it waits a moment for one.
struct pml_uct_received mca_pml_uct_receive_now(uint8_t *bytes,
                                                size_t room,
                                                uint32_t communicator,
                                                int source,
                                                int tag,
                                                bool may_spin);

// The other arguments are those that the receive was started with.
bool mca_pml_uct_cancel_receive(const struct pml_uct_request *request,
                                uint32_t communicator,
                                int source,
                                int tag);

bool mca_pml_uct_cancel_send(const struct pml_uct_request *request);

// True if it has found a message. It makes no progress.
bool mca_pml_uct_probe(struct pml_uct_probe *probe);

bool mca_pml_uct_receive_probed(struct pml_uct_request *request, size_t message);

// For Open MPI to call whenever it makes progress. It has the shim complete what has ended.
int mca_pml_uct_progress(void);

// Call it before the launcher's exchange of addresses. An error ends the process.
struct btl_uct_accelerator mca_pml_uct_open(pml_uct_complete complete);

bool mca_pml_uct_is_on_device(const void *buffer);

// For a job under ULFM. Unless another pml is listed, it ends the process.
void mca_pml_uct_decline(bool has_other);

void mca_pml_uct_close(void);

// Ends the job unless this process has selected pml/uct too.
void mca_pml_uct_check_peer(struct btl_uct_name peer);

// A communicator whose ranks index it differently has an `extended` context id.
void mca_pml_uct_add_communicator(uint32_t index,
                                  const struct pml_uct_context_id *extended,
                                  int rank,
                                  struct pml_uct_group group);

// Open MPI may destroy a communicator after it has closed the component.
void mca_pml_uct_remove_communicator(uint32_t index);

int mca_btl_uct_component_progress(void);

extern void btl_uct_shim_adopt(mca_btl_base_component_3_0_0_t *component);

// Prints `why` and ends the job, at a time when Open MPI may not have started.
extern void btl_uct_shim_refuse(const char *why);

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

// Gives a convertor that is prepared for receiving its next bytes.
extern void btl_uct_shim_unpack(opal_convertor_t *convertor, const uint8_t *from, size_t len);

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

// A framework's list of components, or null unless Open MPI has read it.
extern const char *btl_uct_shim_registered_list(const char *framework);

// Replaces it. Call it before the framework opens.
extern void btl_uct_shim_set_list(const char *project, const char *framework, const char *list);

// Adds to the component path.
extern void btl_uct_shim_search_folders(const char *path);

// Gives `osc_rdma_<name>` the `value` unless the user set it, and writes back the one in force.
// False if there is no such parameter.
extern bool btl_uct_shim_set_osc_default(const char *name, uint64_t *value);

// Copies between device memory and host memory. Returns Open MPI's status.
extern int btl_uct_shim_device_copy(void *to, const void *from, size_t len);

// Shows `text` at most once on a node for each topic.
extern void btl_uct_shim_show(const char *topic, const char *text, bool ends_job);

// Collective. An error ends the process.
void mca_spml_uct_open(struct spml_uct_host host, bool threads);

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

// The context numbers PEs as the `size` entries of `pes` do, unless that is null.
struct spml_uct_context *mca_spml_uct_create_context(bool threads,
                                                     void *team,
                                                     const int *pes,
                                                     int size);

void *mca_spml_uct_team_of(const struct spml_uct_context *context);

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
void mca_spml_uct_check_wait(const void *address, size_t len, int comparison, bool is_valid);

// Ends the job with a message that names the running routine.
void mca_spml_uct_refuse(const char *routine, const char *why);
