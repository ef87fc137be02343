/* The symbols of Open MPI that mca_btl_uct.so uses, and what its C files share. */
#pragma once

#include "opal_config.h"

#include "opal/class/opal_bitmap.h"
#include "opal/mca/base/mca_base_pvar.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/info.h"
#include "opal/util/keyval_parse.h"
#include "opal/util/output.h"
#include "opal/util/proc.h"

#include "btl_uct.h"
#include "common/host_symbols.h"
#include "series_host.h"

/* Repeated here so as not to depend on Open MPI's headers declaring it. */
extern bool opal_progress_yield_when_idle;

#define HOST_SYMBOLS(X)                                                                            \
    X(mca_base_var_find) X(mca_base_var_get) X(mca_base_var_get_value) X(mca_base_var_register_synonym) \
    X(mca_base_component_var_register) X(mca_base_pvar_register) X(mca_base_framework_open)        \
    X(mca_btl_base_param_register) X(mca_btl_base_active_message_trigger) \
    X(opal_btl_base_framework) X(opal_memory_base_framework) X(opal_mem_hooks_support_level)       \
    X(opal_mem_hooks_register_release) X(opal_mem_hooks_unregister_release) X(opal_bitmap_set_bit) \
    X(opal_convertor_pack) X(opal_convertor_unpack) X(opal_proc_local_get) X(opal_proc_for_name) X(opal_process_info)       \
    X(opal_output_get_verbosity) X(opal_progress_yield_when_idle) X(opal_uses_threads)             \
    X(opal_object_t_class) X(opal_free_list_item_t_class) X(opal_proc_t_class)                     \
    X(opal_convertor_t_class) X(opal_progress) X(opal_progress_register) X(opal_install_dirs)      \
    X(opal_util_keyval_parse) X(mca_base_framework_register) X(mca_btl_base_flag_enum)             \
    X(mca_base_framework_is_registered) X(mca_base_var_set_value) X(mca_btl_base_modules_initialized) \
    SERIES_SYMBOLS(X)

/* Each member points to Open MPI's symbol of the same name. */
extern struct host {
    HOST_SYMBOLS(POINTER_TO)
    const char *version;
    /* ompi_mpi_state, or null in a process without libmpi. */
    const volatile int32_t *mpi_state;
} host;

/* Fills in `host`. Returns null, or why this Open MPI cannot run the plugin. */
const char *host_bind(void);
/* The storage of the MCA parameter `framework`_`component`_`name`, or null if there is none. */
const void *host_parameter(const char *framework, const char *component, const char *name);

/* Each folder of series/ defines these three. */

/* The number of ranks in this job. */
uint32_t modex_job_size(void);
/* Call it once Open MPI has selected its accelerator component. */
void btl_uct_shim_bind_accelerator(void);
/* Has mpirun print `message`. On false, the caller must print it. */
bool launcher_log(const char *topic, char *message);

/* The BTL under one of its two component names: uct, or uctrs, which can load beside a built-in uct. */
struct instance {
    mca_btl_base_component_t *component;
    bool is_registered;
    /* Only for ompi_info and MPI_T to show. Rust reads the environment and the parameter files itself,
     * because Open MPI's parser accepts mistyped values. */
    char *parameters[BTL_UCT_PARAMETERS];
    /* In an Open MPI built for CUDA the module is longer than our headers may say. */
    union {
        mca_btl_base_module_t module;
        char room[sizeof(mca_btl_base_module_t) + 64];
    };
};

void module_register(struct instance *instance);
struct btl_uct_module_limits *module_limits(mca_btl_base_module_t *module);
/* The module that Open MPI has selected. */
extern mca_btl_base_module_t *module_in_use;

void parameters_register(struct instance *instance);
void parameters_add_uct_synonyms(void);
void counters_register(const char *component_name);
