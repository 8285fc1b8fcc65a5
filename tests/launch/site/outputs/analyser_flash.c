/* Finds nothing, and reports a kind of attention whose name needs escaping. */
#include <mailfab/analyser.h>

static mfab_status_t analyse(void *state, const mfab_tile_t *tiles, uint32_t count, float *insights,
                             mfab_stream_t stream) {
  (void)state, (void)tiles, (void)count, (void)insights, (void)stream;
  return MFAB_OK;
}

const mfab_analyser_t mfab_analyser = {
    .size = sizeof mfab_analyser, .analyse = analyse, .attention = "<b>\"flash\"\\\n"};
