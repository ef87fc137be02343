#include "series/5.0/modex.c"
