/* The input is a config file. */
#include "launch/site/config/config.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void check_accepted(const mfab_site_config_t *config) {
  const mfab_site_options_t *options = config->options;
  fuzz_require(options->config == config && options->confidence >= 0 && options->confidence <= 1);
  fuzz_require(config_require_same_site(config, config) == MFAB_OK);
  for (const mfab_source_t *source = options->sources; source < options->sources + options->source_count;
       source++) {
    fuzz_require(*source->location && *source->name && strlen(source->name) <= MFAB_SITE_MAX_NAME);
    fuzz_require(source->rate >= 0 && !strchr(source->name, '\n'));
    for (const mfab_source_t *earlier = options->sources; earlier < source; earlier++)
      fuzz_require(strcmp(earlier->name, source->name) != 0);
  }
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  mfab_site_config_t *config = NULL;
  char *copy = fuzz_copy(data, bytes);
  mfab_status_t status = config_parse("site.yaml", copy, bytes, &config);
  if (status >= 0)
    check_accepted(config);
  else
    fuzz_require(strncmp(mfab_last_error(), "site.yaml:", strlen("site.yaml:")) == 0);
  mfab_site_free_config(config);
  free(copy);
  return status;
}

void fuzz_start(void) {
  fuzz_require(setenv("SECRET", "p@ss:/ word", 1) == 0);
  fuzz_seed_text("cameras: {}\n");
  fuzz_seed_text(
      "cameras:\n  gate: {url: \"rtsp://127.0.0.1/a\", user: ann, password: \"${SECRET}\", cap: 4}\n"
      "  yard: &yard\n    url: http://ann:${SECRET}@127.0.0.1/b?k=${SECRET}\n    rate: 2.5\n"
      "    classes: [person, 2]\n  again: *yard\n  file: a$${b}.y4m\n");
  fuzz_seed_text(
      "\xef\xbb\xbf---\r\nfocus: 11\r\ncrop: 64x32\r\nweights: [1, 2, 2, 1]\r\nlive: yes\r\ndecoder: cpu\r\n"
      "detector: mine:find\r\ndecisions: tiles.jsonl\r\nlisten: 127.0.0.1:8420\r\ncameras:\r\n");
}
