/* The command line. */
#ifndef MAILFAB_COMMAND_OPTIONS_H
#define MAILFAB_COMMAND_OPTIONS_H

#include <mailfab/mailfab.h>

#include <stdio.h>

typedef enum command { COMMAND_RUN = 1, COMMAND_INFO = 2, COMMAND_BENCH = 4, COMMAND_CHECK = 8 } command_t;

typedef struct texts {
  const char **each;
  size_t count;
} texts_t;

/* A size is stored as one number, with the width in its high half. */
static inline uint32_t size_width(uint64_t size) {
  return (uint32_t)(size >> 32);
}

static inline uint32_t size_height(uint64_t size) {
  return (uint32_t)size;
}

#define NOT_GIVEN UINT64_MAX

/* An option that was not given is 0 or NULL, which leaves its default to the library. */
typedef struct options {
  command_t command;
  bool help;
  bool version;
  char **operands; /* the sources, or the benchmark suite */
  uint32_t operand_count;

  uint64_t backend;
  uint64_t transport;
  double timeout_s;

  uint64_t decoder;
  uint64_t tile;
  uint64_t crop;  /* a size, or 0 */
  uint64_t focus; /* or NOT_GIVEN, since 0 is a choice */
  uint64_t frames;
  uint64_t pin;
  uint64_t ttl;
  uint64_t cap;
  uint64_t floor;
  uint64_t revisit;
  uint64_t work_us;
  bool live;
  bool verify;
  const char *analyser;
  const char *truth;
  texts_t masks;
  const char *weights;
  const char *decisions;
  const char *summary;
  const char *report;
  const char *metrics;
  const char *overlay;

  const char *detector;
  uint64_t passes;
  float confidence;
  const char *classes;
  const char *detections;
  const char *layout;
  uint64_t picture; /* a size, or 0 */
  const char *labels;

  bool quick;
  const char *json;
} options_t;

/* Moves the operands to the front of `argv`. Free the options after an error too. */
mfab_status_t options_parse(int argc, char **argv, options_t *options);
void options_free(options_t *options);
void options_print_help(FILE *to);

mfab_fabric_options_t options_for_fabric(const options_t *options);

/* Whether there is a detector that is not a plug-in. */
bool options_need_python(const options_t *options);

/* The file of a source's mask, or NULL. */
const char *options_mask_of(const options_t *options, uint32_t source);

/* The observers' weights: those of --weights, or the defaults. */
mfab_status_t options_read_weights(const options_t *options, float *weights);

#endif
