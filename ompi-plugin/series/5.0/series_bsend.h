#include "series/4.1/series_bsend.h"
