#include "launch/command/python.h"

#include "launch/command/commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The package of a build tree comes first, and the current folder, which -c adds, must not hide a module. */
static const char script[] =
    "import os, sys\n"
    "built = os.path.join(os.path.dirname(os.path.dirname(sys.argv.pop(1))), 'python')\n"
    "sys.path[:] = [built, *filter(None, sys.path)]\n"
    "try:\n"
    "    from mailfab._command import main\n"
    "except (ImportError, SyntaxError) as error:\n"
    "    sys.exit('mailfab: this model needs the mailfab package, on Python 3.11 or later, and %s cannot '\n"
    "             'import it (%s); install it with pip, or set MAILFAB_MODEL_PYTHON to a Python that has '\n"
    "             'it' % (sys.executable, error))\n"
    "main()\n";

mfab_status_t python_take_over(char *const *argv) {
  const char *python = getenv("MAILFAB_MODEL_PYTHON");
  if (!python || !*python)
    python = "python3";
  size_t count = 0;
  while (argv[count])
    count++;
  char *self = realpath("/proc/self/exe", NULL);
  const char *first[] = {python, "-c", script, self ? self : argv[0]};
  size_t added = sizeof first / sizeof *first;
  char **words = calloc(added + count + 1, sizeof *words);
  if (words) {
    memcpy(words, first, sizeof first);
    memcpy(words + added, argv + 1, count * sizeof *words);
    (void)execvp(python, words); /* returns only with errno */
  }
  mfab_fail(MFAB_ERR_UNAVAILABLE,
            "this model needs Python, and %s cannot be run (%s); install it, or set MAILFAB_MODEL_PYTHON",
            python, strerror(errno));
  free(words);
  free(self);
  return command_refuse();
}
