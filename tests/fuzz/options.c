/* The input is the command's words, one a line. */
#include "launch/command/options.h"
#include "tests/fuzz/fuzz.h"

#include <mailfab/vision.h>

#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 32 };

static void check_accepted(const options_t *options, int count) {
  const mfab_site_options_t *site = &options->run.site;
  fuzz_require(options->operand_count < (uint32_t)count);
  fuzz_require(site->focus <= MFAB_MAX_FOCUS || site->focus == MFAB_SITE_NO_FOCUS);
  fuzz_require(site->confidence >= 0 && site->confidence <= 1);
  for (uint32_t i = 0; i < options->operand_count; i++)
    fuzz_require(options->operands[i]);
  for (int i = 0; site->weights && i < MFAB_VISION_OBSERVERS; i++)
    fuzz_require(site->weights[i] >= 0);
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  char *words[MOST_WORDS] = {NULL};
  char *argv[MOST_WORDS + 2] = {"mailfab"};
  int count = 0;
  for (size_t at = 0; at < bytes && count < MOST_WORDS; count++) {
    const uint8_t *end = memchr(data + at, '\n', bytes - at);
    size_t length = end ? (size_t)(end - data) - at : bytes - at;
    fuzz_require(argv[count + 1] = words[count] = strndup((const char *)data + at, length));
    at += length + 1;
  }
  options_t options;
  mfab_status_t status = options_parse(count + 1, argv, &options);
  if (status >= 0)
    check_accepted(&options, count + 1);
  options_free(&options);
  for (int i = 0; i < count; i++)
    free(words[i]);
  return status;
}

void fuzz_start(void) {
  fuzz_seed_text("run\n--tile\n32\n--focus=8\n--live\n--weights\n1,0.5,0,2\nclip.y4m\n--\n-odd");
  fuzz_seed_text("run\n--crop\n64x128\n--mask\n1=door.png\n--mask=all.png\na\nb");
  fuzz_seed_text("run\n--detector\nnano.onnx\n--passes=2\n--confidence\n0.5\n--classes\nperson,2");
  fuzz_seed_text("run\n--detector=mine:find\n--layout\nyolox\n--picture\n416x416\n--labels\nnames.txt");
  fuzz_seed_text("info\n--backend\ncpu\n--transport\nshm\n--timeout\n1.5");
  fuzz_seed_text("bench\nlocal\n--quick\n--json\nrows.json");
}
