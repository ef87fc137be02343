#include "series/5.0/launcher_log.c"
