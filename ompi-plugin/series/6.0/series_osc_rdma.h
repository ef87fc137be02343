#include "series/5.0/series_osc_rdma.h"
