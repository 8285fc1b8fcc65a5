#include "launch/bench/bench.h"
mfab_status_t bench_link(bench_t *b){(void)b;return MFAB_ERR_STATE;}
