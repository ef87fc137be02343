#include <stdio.h>
#include <ucm/api/ucm.h>
#include <ucs/async/async_fwd.h>
#include <ucs/debug/log_def.h>
#include <uct/api/uct.h>
