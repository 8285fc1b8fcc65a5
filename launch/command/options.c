#include "launch/command/options.h"

#include <mailfab/site.h>
#include <mailfab/vision.h>

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

typedef enum kind { FLAG, COUNT, SIZE, SECONDS, SHARE, CHOICE, TEXT, TEXTS } kind_t;

typedef struct option {
  const char *name;
  const char *value; /* its name in the help, or the choices in the order of their enum */
  kind_t kind;
  size_t offset;
  unsigned commands;
  uint64_t least;
  uint64_t most;
  const char *help;
} option_t;

enum { MOST_ROUNDS = 1000000 };
#define ALL (COMMAND_RUN | COMMAND_INFO | COMMAND_BENCH | COMMAND_CHECK)
#define EVERY_SOURCE UINT64_MAX
#define AT(field) offsetof(options_t, field)

static const option_t table[] = {
    {"--detector", "MODEL", TEXT, AT(detector), COMMAND_RUN, 0, 0,
     "find objects, by FILE.onnx, hf:NAME, module:function or FILE.so"},
    {"--passes", "N", COUNT, AT(passes), COMMAND_RUN, 1, MFAB_MAX_PASSES,
     "pictures through the detector a round, over all ranks (1)"},
    {"--detections", "FILE", TEXT, AT(detections), COMMAND_RUN, 0, 0,
     "write a JSON line for each object in each frame"},
    {"--classes", "A,B,...", TEXT, AT(classes), COMMAND_RUN, 0, 0, "report only these labels or numbers"},
    {"--confidence", "P", SHARE, AT(confidence), COMMAND_RUN, 0, 0, "the least that is reported (0.1)"},
    {"--layout", "NAME", TEXT, AT(layout), COMMAND_RUN, 0, 0,
     "of the model's outputs, where their shapes do not tell"},
    {"--picture", "WxH", SIZE, AT(picture), COMMAND_RUN, MFAB_MIN_PICTURE, MFAB_MAX_PICTURE,
     "the size of the model's pictures, where it takes any"},
    {"--labels", "FILE", TEXT, AT(labels), COMMAND_RUN, 0, 0, "the names of the model's classes, one a line"},
    {"--tile", "N", COUNT, AT(tile), COMMAND_RUN, MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE,
     "tile side in pixels, a multiple of 4 (64; with --detector, 16)"},
    {"--crop", "WxH", SIZE, AT(crop), COMMAND_RUN, MFAB_VISION_MIN_TILE, MFAB_VISION_MAX_TILE,
     "choose crops centred on objects, in place of grid tiles"},
    {"--mask", "[N=]FILE", TEXTS, AT(masks), COMMAND_RUN, 0, 0,
     "a picture whose dark parts are excluded, for source N or all"},
    {"--focus", "K", COUNT, AT(focus), COMMAND_RUN, 0, MFAB_MAX_FOCUS,
     "tiles a round, over all sources and ranks (16), or regions"},
    {"--frames", "N", COUNT, AT(frames), COMMAND_RUN, 1, INT64_MAX, "stop each source after N frames"},
    {"--pin", "N", COUNT, AT(pin), COMMAND_RUN, 0, MOST_ROUNDS, "rounds for which a chosen tile is favoured"},
    {"--ttl", "N", COUNT, AT(ttl), COMMAND_RUN, 0, MOST_ROUNDS,
     "rounds that a tile may wait for its worker, with --live"},
    {"--cap", "N", COUNT, AT(cap), COMMAND_RUN, 0, MFAB_MAX_FOCUS, "the most tiles a round from one source"},
    {"--floor", "N", COUNT, AT(floor), COMMAND_RUN, 0, MFAB_MAX_FOCUS,
     "tiles a round that are kept for each active source"},
    {"--revisit", "N", COUNT, AT(revisit), COMMAND_RUN, 0, MOST_ROUNDS,
     "the longest gap between looks at a tile, in rounds"},
    {"--weights", "M,L,N,C", TEXT, AT(weights), COMMAND_RUN, 0, 0,
     "weights of motion, light, novelty and conflict"},
    {"--live", NULL, FLAG, AT(live), COMMAND_RUN, 0, 0,
     "keep up with the sources: shed load, and retry cameras"},
    {"--decoder", "auto|gpu|cpu", CHOICE, AT(decoder), COMMAND_RUN, 0, 0,
     "where video is decoded; a named one is had, or is an error"},
    {"--analyser", "edges|truth|FILE.so", TEXT, AT(analyser), COMMAND_RUN, 0, 0,
     "the deep analysis (edges); truth is simulated"},
    {"--truth", "FILE", TEXT, AT(truth), COMMAND_RUN, 0, 0, "boxes as CSV: frame,x,y,w,h[,source]"},
    {"--work", "US", COUNT, AT(work_us), COMMAND_RUN, 0, 60000000, "simulated microseconds for each tile"},
    {"--verify", NULL, FLAG, AT(verify), COMMAND_RUN, 0, 0, "checksum each tile at home and at its worker"},
    {"--decisions", "FILE", TEXT, AT(decisions), COMMAND_RUN, 0, 0, "write a JSON line for each tile"},
    {"--summary", "FILE", TEXT, AT(summary), COMMAND_RUN, 0, 0, "write the totals as JSON"},
    {"--report", "FILE", TEXT, AT(report), COMMAND_RUN, 0, 0, "write one HTML page on the run"},
    {"--metrics", "FILE", TEXT, AT(metrics), COMMAND_RUN, 0, 0, "keep Prometheus text up to date"},
    {"--overlay", "FILE", TEXT, AT(overlay), COMMAND_RUN, 0, 0, "write the video with its chosen tiles"},
    {"--quick", NULL, FLAG, AT(quick), COMMAND_BENCH, 0, 0, "small sizes and few repeats"},
    {"--json", "FILE", TEXT, AT(json), COMMAND_BENCH | COMMAND_CHECK, 0, 0, "write the results as JSON"},
    {"--backend", "auto|cuda|cpu", CHOICE, AT(backend), ALL, 0, 0, "a named one is had, or is an error"},
    {"--transport", "auto|p2p|nccl|shm|mpi", CHOICE, AT(transport), ALL, 0, 0, "the same for the links"},
    {"--timeout", "S", SECONDS, AT(timeout_s), ALL, 0, 0, "the deadline of every wait (60)"},
    {"--help", NULL, FLAG, AT(help), ALL, 0, 0, "print this"},
    {"--version", NULL, FLAG, AT(version), ALL, 0, 0, "print the version"},
};
enum { OPTIONS = sizeof table / sizeof *table };

/* Returns what follows the number, or NULL. */
static const char *take_count(const option_t *option, const char *text, uint64_t *count) {
  char *end = NULL;
  errno = 0;
  *count = strtoull(text, &end, 10);
  return *text >= '0' && *text <= '9' && errno == 0 && *count >= option->least && *count <= option->most
             ? end
             : NULL;
}

static bool read_count(const option_t *option, const char *text, uint64_t *count) {
  const char *rest = take_count(option, text, count);
  return rest && !*rest;
}

static bool read_size(const option_t *option, const char *text, uint64_t *size) {
  uint64_t width = 0;
  const char *rest = take_count(option, text, &width);
  if (!rest || (*rest != 'x' && *rest != 'X') || !read_count(option, rest + 1, size))
    return false;
  *size |= width << 32;
  return true;
}

static mfab_status_t append(texts_t *texts, const char *text) {
  const char **each = realloc(texts->each, (texts->count + 1) * sizeof *each);
  if (!each)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the options");
  each[texts->count++] = text;
  texts->each = each;
  return MFAB_OK;
}

static bool read_choice(const option_t *option, const char *text, uint64_t *index) {
  *index = 0;
  for (const char *choice = option->value; *choice; ++*index) {
    size_t length = strcspn(choice, "|");
    if (length == strlen(text) && strncmp(choice, text, length) == 0)
      return true;
    choice += length + (choice[length] == '|');
  }
  return false;
}

static bool read_seconds(const char *text, double *seconds) {
  char *end = NULL;
  *seconds = strtod(text, &end);
  return !*end && *seconds > 0 && *seconds <= 1e9;
}

static bool read_share(const char *text, float *share) {
  char *end = NULL;
  *share = strtof(text, &end);
  return !*end && *share > 0 && *share <= 1;
}

static mfab_status_t store(const option_t *option, const char *text, void *field) {
  if (option->kind == COUNT && !read_count(option, text, field))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a whole number from %llu to %llu, not '%s'", option->name,
                     (unsigned long long)option->least, (unsigned long long)option->most, text);
  if (option->kind == SIZE && !read_size(option, text, field))
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "%s takes a size such as 64x128, with sides from %llu to %llu, not '%s'", option->name,
                     (unsigned long long)option->least, (unsigned long long)option->most, text);
  if (option->kind == TEXTS)
    return append(field, text);
  if (option->kind == CHOICE && !read_choice(option, text, field))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes %s, not '%s'", option->name, option->value, text);
  if (option->kind == SECONDS && !read_seconds(text, field))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a number of seconds above 0, not '%s'", option->name, text);
  if (option->kind == SHARE && !read_share(text, field))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a number above 0 and at most 1, not '%s'", option->name,
                     text);
  if (option->kind == TEXT && !*text)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s needs a value: %s", option->name, option->value);
  if (option->kind == TEXT)
    *(const char **)field = text;
  return MFAB_OK;
}

/* Reads the option at `*at`, and moves past its value. */
static mfab_status_t parse_option(char ***at, options_t *options) {
  const char *word = strcmp(**at, "-h") == 0 ? "--help" : **at;
  size_t length = strcspn(word, "=");
  const option_t *option = table;
  while (option < table + OPTIONS &&
         (strlen(option->name) != length || strncmp(option->name, word, length) != 0 ||
          !(option->commands & options->command)))
    option++;
  if (option == table + OPTIONS)
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown option %.*s; see mailfab --help", (int)length, word);
  void *field = (char *)options + option->offset;
  if (option->kind == FLAG) {
    *(bool *)field = true;
    return word[length] ? mfab_fail(MFAB_ERR_ARGUMENT, "%s takes no value", option->name) : MFAB_OK;
  }
  if (!word[length] && !(*at)[1])
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s needs a value: %s", option->name, option->value);
  return store(option, word[length] ? word + length + 1 : *++*at, field);
}

mfab_status_t options_read_weights(const options_t *options, float *weights) {
  const char *at = options->weights;
  memcpy(weights, mfab_vision_weights(), MFAB_VISION_OBSERVERS * sizeof *weights);
  for (int i = 0; options->weights && i < MFAB_VISION_OBSERVERS; i++) {
    char *end = NULL;
    weights[i] = strtof(at, &end);
    if (end == at || !(weights[i] >= 0 && weights[i] <= 1e6) ||
        *end != (i + 1 < MFAB_VISION_OBSERVERS ? ',' : '\0'))
      return mfab_fail(MFAB_ERR_ARGUMENT, "--weights takes four numbers such as 1,2,2,1, not '%s'",
                       options->weights);
    at = end + 1;
  }
  return MFAB_OK;
}

/* Returns the file of "N=FILE" or "FILE". */
static const char *split_mask(const char *text, uint64_t *source) {
  size_t digits = strspn(text, "0123456789");
  bool numbered = digits > 0 && text[digits] == '=';
  *source = !numbered ? EVERY_SOURCE : digits < 10 ? strtoull(text, NULL, 10) : UINT32_MAX;
  return numbered ? text + digits + 1 : text;
}

const char *options_mask_of(const options_t *options, uint32_t source) {
  const char *found = NULL;
  for (size_t i = 0; i < options->masks.count; i++) {
    uint64_t named = 0;
    const char *path = split_mask(options->masks.each[i], &named);
    if (named == source)
      return path;
    found = named == EVERY_SOURCE ? path : found;
  }
  return found;
}

static mfab_status_t check_masks(const options_t *options) {
  uint32_t sources = options->operand_count > 0 ? options->operand_count : 1;
  bool masked[MFAB_MAX_PRODUCERS + 1] = {false};
  for (size_t i = 0; i < options->masks.count; i++) {
    const char *text = options->masks.each[i];
    uint64_t source = 0;
    const char *path = split_mask(text, &source);
    if (!*path || strcmp(path, "-") == 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "--mask takes FILE or N=FILE, not '%s'", text);
    if (source != EVERY_SOURCE && source >= sources)
      return mfab_fail(MFAB_ERR_ARGUMENT, "--mask %s names no source; they count from 0 to %u", text,
                       sources - 1);
    bool *seen = &masked[source == EVERY_SOURCE ? sources : source];
    if (*seen)
      return mfab_fail(MFAB_ERR_ARGUMENT,
                       "--mask %s is a second mask for the same source; give each as N=FILE", text);
    *seen = true;
  }
  return MFAB_OK;
}

bool options_need_python(const options_t *options) {
  return options->detector && fnmatch("*.so", options->detector, 0) != 0 &&
         fnmatch("*.so.[0-9]*", options->detector, 0) != 0;
}

static mfab_status_t check_together(const options_t *options) {
  float weights[MFAB_VISION_OBSERVERS];
  if (options->command == COMMAND_INFO && options->operand_count > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "info takes no '%s'", options->operands[0]);
  if (options->command == COMMAND_CHECK && options->operand_count > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "check takes no '%s'", options->operands[0]);
  if (options->operand_count > MFAB_MAX_PRODUCERS)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources; the most is %d", options->operand_count,
                     MFAB_MAX_PRODUCERS);
  if ((options->layout || options->picture || options->labels) && !options_need_python(options))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--layout, --picture and --labels describe a model: give --detector "
                                        "FILE.onnx, hf:NAME or module:function");
  return check_masks(options) < 0 ? MFAB_ERR_ARGUMENT : options_read_weights(options, weights);
}

mfab_status_t options_parse(int argc, char **argv, options_t *options) {
  static const char *const commands[] = {"run", "info", "bench", "check"};
  *options = (options_t){.focus = NOT_GIVEN, .operands = argv};
  if (argc < 2)
    return mfab_fail(MFAB_ERR_ARGUMENT, "name a command: run, info, check or bench; see mailfab --help");
  for (unsigned i = 0; i < sizeof commands / sizeof *commands; i++)
    options->command |= strcmp(argv[1], commands[i]) == 0 ? 1U << i : 0;
  options->help =
      strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0;
  options->version = strcmp(argv[1], "--version") == 0;
  if (options->help || options->version)
    return MFAB_OK;
  if (!options->command)
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown command '%s'; there are run, info, check and bench",
                     argv[1]);
  bool operands_only = false;
  for (char **at = argv + 2; *at; at++) {
    if (!operands_only && strcmp(*at, "--") == 0)
      operands_only = true;
    else if (operands_only || (*at)[0] != '-' || !(*at)[1])
      options->operands[options->operand_count++] = *at;
    else if (parse_option(&at, options) < 0)
      return MFAB_ERR_ARGUMENT;
  }
  return options->help ? MFAB_OK : check_together(options);
}

void options_free(options_t *options) {
  free(options->masks.each);
}

void options_print_help(FILE *to) {
  static const struct {
    unsigned commands;
    const char *title;
  } sections[] = {{COMMAND_RUN, "run"},
                  {COMMAND_BENCH, "bench"},
                  {COMMAND_BENCH | COMMAND_CHECK, "bench and check"},
                  {ALL, "every command"}};
  (void)fputs(
      "usage: mailfab run [options] [--] [SOURCE...]   choose and analyse the tiles that matter\n"
      "       mailfab info                             show the build, devices, links and settings\n"
      "       mailfab check                            try every link, and say what to change\n"
      "       mailfab bench SUITE                      time local, link, fabric, consensus or pipeline\n\n"
      "Each works alone or under mpirun. A source is a video, a URL, a camera, or - for standard input;\n"
      "with none, run plays a built-in scene. An output's FILE may be - for standard output.\n"
      "Exit status: 0 done, 2 bad usage or input, 1 failure.\n",
      to);
  for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
    (void)fprintf(to, "\nOptions of %s:\n", sections[i].title);
    for (const option_t *option = table; option < table + OPTIONS; option++)
      if (option->commands == sections[i].commands)
        (void)fprintf(to, "  %s %-*s %s\n", option->name, 33 - (int)strlen(option->name),
                      option->value ? option->value : "", option->help);
  }
}

mfab_fabric_options_t options_for_fabric(const options_t *options) {
  return (mfab_fabric_options_t){.size = sizeof(mfab_fabric_options_t),
                                 .backend = (mfab_backend_t)options->backend,
                                 .transport = (mfab_link_kind_t)options->transport,
                                 .timeout_s = options->timeout_s,
                                 .bind_cores = true};
}
