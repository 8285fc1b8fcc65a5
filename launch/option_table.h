/* The options of a run, which the command line and a config file give alike. */
#ifndef MAILFAB_LAUNCH_OPTION_TABLE_H
#define MAILFAB_LAUNCH_OPTION_TABLE_H

#include <mailfab/decision.h>
#include <mailfab/site.h>
#include <mailfab/vision.h>

/* An option that was not given is 0 or NULL, which leaves its default to the library. `site.weights` points
 * into the struct once they are given. */
typedef struct run_options {
  mfab_site_options_t site;
  mfab_fabric_options_t fabric;
  float weights[MFAB_VISION_OBSERVERS];
  const char *layout;
  uint32_t picture[2];
  const char *labels;
} run_options_t;

typedef enum option_kind {
  OPTION_FLAG,    /* bool */
  OPTION_COUNT,   /* uint32_t, or uint64_t if its most needs that */
  OPTION_FOCUS,   /* the same, with MFAB_SITE_NO_FOCUS for 0 */
  OPTION_SIZE,    /* two uint32_t */
  OPTION_SECONDS, /* double */
  OPTION_RATE,    /* double */
  OPTION_SHARE,   /* float */
  OPTION_CHOICE,  /* an enumeration */
  OPTION_WEIGHTS, /* those of a run_options_t */
  OPTION_TEXT,    /* this and the rest are texts, which are not copied */
  OPTION_LIST,    /* with commas between */
  OPTION_INPUT,   /* a file that is read */
  OPTION_OUTPUT,  /* a file or folder that is written */
  OPTION_PROGRAM, /* a name that the engine knows, or a file of code or weights */
} option_kind_t;

typedef struct option {
  const char *name;
  const char *value; /* its name in the help, or the choices in the order of their enum */
  option_kind_t kind;
  size_t offset;
  uint64_t least;
  uint64_t most;
  const char *help;
} option_t;

/* Tables end with a row that has no name. These two fill a run_options_t. */
extern const option_t run_option_table[];
extern const option_t fabric_option_table[];

/* NULL if no row has the `length` bytes of `name`, which has no dashes. */
const option_t *option_find(const option_t *table, const char *name, size_t length);

/* Stores any kind but a flag in the struct that the table is for. The error says what the option takes, and
 * has neither its name nor the text. */
mfab_status_t option_store(const option_t *option, const char *text, void *options);

#endif
