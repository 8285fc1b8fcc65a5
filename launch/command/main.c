#include "launch/command/commands.h"
#include "launch/command/python.h"

#include <stdlib.h>
#include <string.h>

static mfab_status_t dispatch(const options_t *options, void *words) {
  if (options->help || options->version) {
    if (mfab_launcher_rank() == 0 && options->help)
      options_print_help(stdout);
    else if (mfab_launcher_rank() == 0)
      printf("mailfab %s\n", mfab_version());
    return MFAB_OK;
  }
  if (options->only_checks)
    return command_check_options(options);
  if (options->command & (COMMAND_RUN | COMMAND_SERVE))
    return options_need_python(options) ? python_take_over(words) : command_run(options, NULL);
  if (options->command == COMMAND_CHECK)
    return command_check(options);
  return options->command == COMMAND_INFO ? command_info(options) : command_bench(options);
}

int main(int argc, char **argv) {
  /* The parser reorders its words, and Python may need them as they came. */
  char **words = calloc((size_t)argc + 1, sizeof *words);
  if (!words) {
    perror("mailfab");
    return EXIT_FAILURE;
  }
  memcpy(words, argv, (size_t)argc * sizeof *words);
  int status = command_main(argc, words, dispatch, argv);
  free(words);
  return status;
}
