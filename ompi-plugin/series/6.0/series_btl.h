#include "series/5.0/series_btl.h"
