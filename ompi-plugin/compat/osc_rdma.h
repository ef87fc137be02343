#pragma once

#include <stdbool.h>

/* Whether the running Open MPI's ompi_win_t, which the workarounds write to, has the size in our headers. */
bool osc_rdma_window_size_matches(void);
