#include "launch/command/options.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define PLAYS (COMMAND_RUN | COMMAND_SERVE)
#define ALL (PLAYS | COMMAND_INFO | COMMAND_BENCH | COMMAND_CHECK)
#define EVERY_SOURCE UINT64_MAX
#define AT(field) offsetof(options_t, field)

static const option_t config_table[] = {
    {"config", "FILE", OPTION_INPUT, AT(config), 0, 0, "take the options and the cameras from a YAML file"},
    {0}};
static const option_t check_table[] = {
    {"check", NULL, OPTION_FLAG, AT(only_checks), 0, 0, "only look for mistakes in the options"}, {0}};
static const option_t bench_table[] = {
    {"quick", NULL, OPTION_FLAG, AT(quick), 0, 0, "small sizes and few repeats"}, {0}};
static const option_t result_table[] = {
    {"json", "FILE", OPTION_OUTPUT, AT(json), 0, 0, "write the results as JSON"}, {0}};
static const option_t help_table[] = {{"help", NULL, OPTION_FLAG, AT(help), 0, 0, "print this"},
                                      {"version", NULL, OPTION_FLAG, AT(version), 0, 0, "print the version"},
                                      {0}};

typedef struct section {
  const option_t *table;
  bool is_of_run; /* it fills options_t.run, as a config may too */
  unsigned commands;
  const char *title; /* NULL goes on under the last one */
} section_t;

static const section_t sections[] = {{config_table, false, COMMAND_RUN, "run"},
                                     {check_table, false, PLAYS, "run and serve"},
                                     {run_option_table, true, PLAYS, NULL},
                                     {bench_table, false, COMMAND_BENCH, "bench"},
                                     {result_table, false, COMMAND_BENCH | COMMAND_CHECK, "bench and check"},
                                     {fabric_option_table, true, ALL, "every command"},
                                     {help_table, false, ALL, NULL}};
enum { SECTIONS = sizeof sections / sizeof *sections };

/* Returns the file of "N=FILE" or "FILE". */
static const char *split_mask(const char *text, uint64_t *source) {
  size_t digits = strspn(text, "0123456789");
  bool numbered = digits > 0 && text[digits] == '=';
  *source = !numbered ? EVERY_SOURCE : digits < 10 ? strtoull(text, NULL, 10) : UINT32_MAX;
  return numbered ? text + digits + 1 : text;
}

static bool is_mask(const given_t *given) {
  return strcmp(given->option->name, "mask") == 0;
}

static mfab_status_t store(given_t given, void *to) {
  const option_t *option = given.option;
  uint64_t source = EVERY_SOURCE;
  if (option->kind == OPTION_FLAG) {
    *(bool *)((char *)to + option->offset) = true;
    return MFAB_OK;
  }
  if (is_mask(&given))
    (void)split_mask(given.text, &source);
  else if (!*given.text && option->kind >= OPTION_WEIGHTS)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--%s needs a value: %s", option->name, option->value);
  if (source == EVERY_SOURCE && option_store(option, given.text, to) < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "--%s %s, not '%s'", option->name, mfab_last_error(), given.text);
  return MFAB_OK;
}

/* Reads the option at `*at`, and moves past its value. */
static mfab_status_t parse_option(char ***at, options_t *options) {
  const char *word = strcmp(**at, "-h") == 0 ? "--help" : **at;
  size_t length = strcspn(word, "=");
  const option_t *option = NULL;
  bool is_of_run = false;
  for (const section_t *section = sections; !option && word[1] == '-' && section < sections + SECTIONS;
       section++) {
    option = section->commands & options->command ? option_find(section->table, word + 2, length - 2) : NULL;
    is_of_run = section->is_of_run;
  }
  if (!option)
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown option %.*s; see mailfab --help", (int)length, word);
  if (option->kind == OPTION_FLAG && word[length])
    return mfab_fail(MFAB_ERR_ARGUMENT, "--%s takes no value", option->name);
  if (option->kind != OPTION_FLAG && !word[length] && !(*at)[1])
    return mfab_fail(MFAB_ERR_ARGUMENT, "--%s needs a value: %s", option->name, option->value);
  given_t given = {option, ""};
  if (option->kind != OPTION_FLAG)
    given.text = word[length] ? word + length + 1 : *++*at;
  if (is_of_run)
    options->given[options->given_count++] = given;
  return store(given, is_of_run ? (void *)&options->run : options);
}

const char *options_mask_of(const options_t *options, uint32_t source) {
  for (const given_t *given = options->given; given < options->given + options->given_count; given++) {
    uint64_t named = 0;
    const char *path = split_mask(given->text, &named);
    if (is_mask(given) && named == source)
      return path;
  }
  return NULL;
}

static mfab_status_t check_masks(const options_t *options, uint32_t sources) {
  bool masked[MFAB_MAX_PRODUCERS + 1] = {false};
  for (const given_t *given = options->given; given < options->given + options->given_count; given++) {
    const char *text = given->text;
    uint64_t source = 0;
    const char *path = split_mask(text, &source);
    if (!is_mask(given))
      continue;
    if (!*path || strcmp(path, "-") == 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "--mask takes FILE or N=FILE, not '%s'", text);
    if (source != EVERY_SOURCE && options->config)
      return mfab_fail(MFAB_ERR_ARGUMENT, "--mask %s: give a camera's own mask in the config file", text);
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
  const char *detector = options->run.site.detector;
  return detector && fnmatch("*.so", detector, 0) != 0 && fnmatch("*.so.[0-9]*", detector, 0) != 0;
}

static mfab_status_t check_model(const options_t *options) {
  const run_options_t *run = &options->run;
  if ((run->layout || run->picture[0] || run->labels) && !options_need_python(options))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--layout, --picture and --labels describe a model: give --detector "
                                        "FILE.onnx, hf:NAME or module:function");
  return MFAB_OK;
}

static mfab_status_t check_together(options_t *options) {
  if (options->command == COMMAND_SERVE && options->operand_count != 1)
    return mfab_fail(MFAB_ERR_ARGUMENT, "serve takes one config file");
  if (options->command == COMMAND_SERVE)
    options->config = options->operands[--options->operand_count];
  if (options->command == COMMAND_INFO && options->operand_count > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "info takes no '%s'", options->operands[0]);
  if (options->command == COMMAND_CHECK && options->operand_count > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "check takes no '%s'", options->operands[0]);
  if (options->config && options->operand_count > 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the sources are the cameras of %s, so add '%s' there",
                     options->config, options->operands[0]);
  if (options->operand_count > MFAB_MAX_PRODUCERS)
    return mfab_fail(MFAB_ERR_LIMIT, "there are %u sources; the most is %d", options->operand_count,
                     MFAB_MAX_PRODUCERS);
  if (!options->config && check_model(options) < 0)
    return MFAB_ERR_ARGUMENT;
  return check_masks(options, options->operand_count > 0 ? options->operand_count : 1);
}

mfab_status_t options_parse(int argc, char **argv, options_t *options) {
  static const char *const commands[] = {"run", "info", "bench", "check", "serve"};
  *options = (options_t){.operands = argv, .given = calloc((size_t)argc + 1, sizeof *options->given)};
  if (!options->given)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the options");
  if (argc < 2)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "name a command: run, serve, info, check or bench; see mailfab --help");
  for (unsigned i = 0; i < sizeof commands / sizeof *commands; i++)
    options->command |= strcmp(argv[1], commands[i]) == 0 ? 1U << i : 0;
  options->help =
      strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0;
  options->version = strcmp(argv[1], "--version") == 0;
  if (options->help || options->version)
    return MFAB_OK;
  if (!options->command)
    return mfab_fail(MFAB_ERR_ARGUMENT, "unknown command '%s'; there are run, serve, info, check and bench",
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

mfab_status_t options_adopt(options_t *options, const mfab_site_config_t *config) {
  options->run = (run_options_t){.site = *config->options,
                                 .fabric = *config->options->fabric,
                                 .layout = config->layout,
                                 .picture = {config->picture_width, config->picture_height},
                                 .labels = config->labels};
  options->run.site.service = options->command == COMMAND_SERVE;
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < options->given_count; i++)
    status = store(options->given[i], &options->run);
  return status < 0 ? status : check_model(options);
}

void options_free(options_t *options) {
  free(options->given);
}

void options_print_help(FILE *to) {
  (void)fputs(
      "usage: mailfab run [options] [--] [SOURCE...]   choose and analyse the tiles that matter\n"
      "       mailfab serve [options] FILE             the same as a service, for a config file's cameras\n"
      "       mailfab info                             show the build, devices, links and settings\n"
      "       mailfab check                            try every link, and say what to change\n"
      "       mailfab bench SUITE                      time local, link, fabric, consensus, pipeline or "
      "route\n\n"
      "Each works alone or under mpirun. A source is a video, a URL, a camera, or - for standard input;\n"
      "with none, run plays a built-in scene. An output's FILE may be - for standard output.\n"
      "Exit status: 0 done, 2 bad usage or input, 1 failure.\n",
      to);
  for (const section_t *section = sections; section < sections + SECTIONS; section++) {
    if (section->title)
      (void)fprintf(to, "\nOptions of %s:\n", section->title);
    for (const option_t *option = section->table; option->name; option++)
      (void)fprintf(to, "  --%s %-*s %s\n", option->name, 31 - (int)strlen(option->name),
                    option->value ? option->value : "", option->help);
  }
}

mfab_fabric_options_t options_for_fabric(const options_t *options) {
  mfab_fabric_options_t fabric = options->run.fabric;
  fabric.size = sizeof fabric;
  fabric.bind_cores = true;
  return fabric;
}
