#include "series/5.0/accelerator.c"
