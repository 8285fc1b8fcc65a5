/* What every command shares: reading its words, telling its error, and its exit status. */
#include "launch/command/commands.h"
#include "launch/nap.h"
#include "launch/path.h"

#include <mailfab/group.h>
#include <mailfab/site.h>

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { EXIT_BAD_INPUT = 2, TELLING_NS = 300000000 };

static bool tells_errors;

/* glibc lets a program assign to stdout, which moves a plug-in's printf too, and leaves the descriptor. */
void command_reserve_stdout(const char *path) {
  if (path && path_descriptor(path) == STDOUT_FILENO)
    stdout = stderr;
}

/* No launcher gathers what the ranks of a list of peers print. */
static bool has_own_terminal(void) {
  return mfab_launcher() == MFAB_LAUNCHER_PEERS;
}

void command_choose_reporter(const mfab_fabric_t *fabric) {
  int lowest = 0;
  while (fabric && mfab_fabric_is_lost(fabric, lowest))
    lowest++;
  tells_errors = !fabric || lowest == mfab_fabric_rank(fabric) || has_own_terminal();
}

mfab_status_t command_end(const first_error_t *error, mfab_status_t closed) {
  tells_errors |= closed < 0; /* a broken fabric may have lost the rank that would report */
  return error->status < 0 ? first_error_raise(error) : closed;
}

mfab_status_t command_refuse(void) {
  char text[1024];
  (void)snprintf(text, sizeof text, "%s", mfab_last_error());
  mfab_fabric_t *never = NULL;
  return mfab_fabric_open(&(mfab_fabric_options_t){.size = sizeof(mfab_fabric_options_t), .abstain = text},
                          &never);
}

/* An error may quote any word of the command line, and so a camera's URL that was put in the wrong place. */
static void tell_error(void) {
  char *message = mfab_site_hide_secrets(mfab_last_error());
  (void)fprintf(stderr, "mailfab: %s\n", message ? message : "out of memory");
  free(message);
}

int command_main(int argc, char **argv, command_dispatch_t *dispatch, void *context) {
  options_t options;
  tells_errors = mfab_launcher_rank() == 0 || has_own_terminal();
  /* A closed pipe and a file past its size limit are then errors with a message. */
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGXFSZ, SIG_IGN);
  mfab_site_config_t *config = NULL;
  mfab_status_t status = options_parse(argc, argv, &options);
  if (options.command == COMMAND_SERVE) { /* a model may take long to load, and these must not end it */
    (void)signal(SIGHUP, SIG_IGN);
    (void)signal(SIGUSR1, SIG_IGN);
  }
  if (status >= 0 && options.config && !options.help && !options.version)
    status = mfab_site_read_config(options.config, &config);
  if (config)
    status = options_adopt(&options, config);
  if (status >= 0)
    status = dispatch(&options, context);
  else if (!options.only_checks)
    status = command_refuse();
  options_free(&options);
  mfab_site_free_config(config);
  if ((fflush(stdout) != 0 || ferror(stdout)) && status >= 0)
    status = mfab_fail(MFAB_ERR_SYSTEM, "cannot write to standard output");
  if (status >= 0)
    return EXIT_SUCCESS;
  if (tells_errors || status == MFAB_ERR_TIMEOUT || status == MFAB_ERR_PEER)
    tell_error();
  else /* the launcher ends every rank when the first fails, so let the teller go first */
    nap_ns(TELLING_NS);
  return status == MFAB_ERR_ARGUMENT || status == MFAB_ERR_LIMIT ? EXIT_BAD_INPUT : EXIT_FAILURE;
}
