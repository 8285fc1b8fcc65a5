/* mailfab run and serve: gives the options to the site library, stops it on a signal, and prints what it
 * says. */
#include "launch/command/commands.h"
#include "launch/command/terminal.h"
#include "launch/first_error.h"
#include "launch/path.h"

#include <mailfab/site.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static mfab_site_t *_Atomic running;

static void stop_running(int number) {
  (void)number;
  mfab_site_stop(running);
}

static void reload_running(int number) {
  (void)number;
  mfab_site_reload(running);
}

static void leave_running(int number) {
  (void)number;
  mfab_site_leave(running);
}

/* mpirun ends its job on SIGHUP, and passes SIGUSR1 on. */
static bool catch_service_signals(void) {
  struct sigaction reload = {.sa_handler = reload_running, .sa_flags = SA_RESTART};
  struct sigaction leave = {.sa_handler = leave_running, .sa_flags = SA_RESTART};
  return sigaction(SIGUSR2, &leave, NULL) == 0 && sigaction(SIGHUP, &reload, NULL) == 0 &&
         sigaction(SIGUSR1, &reload, NULL) == 0;
}

/* A terminal that closes may send SIGHUP twice, and nohup has it ignored. */
static bool catch_hangups(void) {
  struct sigaction always = {.sa_handler = stop_running, .sa_flags = SA_RESTART};
  struct sigaction before;
  return sigaction(SIGHUP, NULL, &before) == 0 &&
         (before.sa_handler == SIG_IGN || sigaction(SIGHUP, &always, NULL) == 0);
}

/* A second SIGINT or SIGTERM ends the process at once. */
static mfab_status_t catch_signals(mfab_site_t *site, bool is_service) {
  struct sigaction once = {.sa_handler = stop_running, .sa_flags = SA_RESETHAND | SA_RESTART};
  running = site;
  if (sigaction(SIGINT, &once, NULL) != 0 || sigaction(SIGTERM, &once, NULL) != 0 ||
      !(is_service ? catch_service_signals() : catch_hangups()))
    return mfab_fabric_abort(mfab_site_fabric(site), mfab_fail(MFAB_ERR_SYSTEM, "cannot catch signals"));
  return MFAB_OK;
}

static void print_message(void *context, mfab_site_message_t kind, const char *text) {
  terminal_t *terminal = context;
  const char *clear = terminal->descriptor >= 0 ? "\r\033[K" : "";
  switch (kind) {
  case MFAB_SITE_PROGRESS:
    terminal_draw(terminal, text);
    break;
  case MFAB_SITE_SUMMARY:
    terminal_close(terminal);
    printf("%s\n", text);
    (void)fflush(stdout); /* a launcher may kill this rank soon; main tells of an error */
    break;
  case MFAB_SITE_WARNING:
    (void)fprintf(stderr, "%smailfab: warning: %s\n", clear, text);
    break;
  default:
    (void)fprintf(stderr, "mailfab: %s\n", text);
  }
}

/* Free `*sources`, which the settings may point at. Without memory they make the site refuse. */
static mfab_site_options_t site_settings(const options_t *options, mfab_fabric_options_t *fabric,
                                         mfab_source_t **sources) {
  mfab_site_options_t settings = options->run.site;
  *fabric = options_for_fabric(options);
  *sources = calloc(options->operand_count + 1, sizeof **sources);
  fabric->abstain = *sources ? NULL : "out of host memory";
  settings.size = sizeof settings;
  settings.fabric = fabric;
  if (options->config || !*sources)
    return settings;
  for (uint32_t i = 0; i < options->operand_count; i++)
    (*sources)[i] = (mfab_source_t){.location = options->operands[i], .mask = options_mask_of(options, i)};
  settings.sources = *sources;
  settings.source_count = options->operand_count;
  if (options->operand_count == 0 && options_mask_of(options, 0))
    settings.mask = options_mask_of(options, 0);
  return settings;
}

static mfab_status_t open_site(const options_t *options, const mfab_detector_t *plug_in, terminal_t *terminal,
                               mfab_site_t **site) {
  mfab_fabric_options_t fabric;
  mfab_source_t *sources = NULL;
  mfab_site_options_t settings = site_settings(options, &fabric, &sources);
  settings.plug_in = plug_in;
  settings.on_message = print_message;
  settings.context = terminal;
  mfab_status_t status = mfab_site_open(&settings, site);
  free(sources);
  return status;
}

mfab_status_t command_check_options(const options_t *options) {
  mfab_fabric_options_t fabric;
  mfab_source_t *sources = NULL;
  mfab_site_options_t settings = site_settings(options, &fabric, &sources);
  mfab_status_t status = sources ? mfab_site_check(&settings) : out_of_host_memory();
  free(sources);
  if (status < 0 || mfab_launcher_rank() != 0)
    return status;
  printf("no mistake was found\nsources: %u\n", settings.source_count);
  if (settings.detector)
    printf("detector: %s\n", settings.detector);
  return MFAB_OK;
}

/* The site spares its own inputs, and knows nothing of those that Python reads. */
static mfab_status_t spare_model(const options_t *options, const char *output) {
  struct stat read;
  struct stat written;
  if (options->run.labels && output && stat(options->run.labels, &read) == 0 && stat(output, &written) == 0 &&
      read.st_dev == written.st_dev && read.st_ino == written.st_ino)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s holds the labels; name another file for the output", output);
  if (options_need_python(options) && output && strcmp(path_extension(output), ".py") == 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s has the name of a module; name another file for the output",
                     output);
  return MFAB_OK;
}

mfab_status_t command_run(const options_t *options, const mfab_detector_t *plug_in) {
  const mfab_site_options_t *given = &options->run.site;
  const char *outputs[] = {given->decisions, given->summary, given->report, given->overlay,
                           given->detections};
  for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++) {
    command_reserve_stdout(outputs[i]);
    if (spare_model(options, outputs[i]) < 0)
      return command_refuse();
  }
  if (spare_model(options, given->metrics) < 0)
    return command_refuse();
  terminal_t terminal = {.descriptor = -1};
  mfab_site_t *site = NULL;
  mfab_status_t status = open_site(options, plug_in, &terminal, &site);
  if (status < 0)
    return status;
  status = catch_signals(site, given->service);
  terminal_open(&terminal);
  first_error_t error = {0};
  first_error_keep(&error, status < 0 ? status : mfab_site_run(site));
  running = NULL;
  terminal_close(&terminal);
  command_choose_reporter(mfab_site_fabric(site));
  return command_end(&error, mfab_site_close(site));
}
