/* usage: site SUMMARY.json [SOURCE...]   Runs the camera engine from C, until its sources end or Ctrl-C. */
#include <mailfab/site.h>

#include <signal.h>
#include <stdio.h>

enum { MOST_SOURCES = 64 };

static mfab_site_t *_Atomic running;

static void stop(int number) {
  (void)number;
  mfab_site_stop(running);
}

static void print(void *context, mfab_site_message_t kind, const char *text) {
  (void)context;
  if (kind == MFAB_SITE_WARNING || kind == MFAB_SITE_SUMMARY)
    puts(text);
}

static int fail(const char *cause) {
  (void)fprintf(stderr, "site: %s\n", cause);
  return 1;
}

int main(int argc, char **argv) {
  if (argc < 2 || argc > 2 + MOST_SOURCES)
    return fail("name a file for the summary, and up to 64 sources");
  mfab_source_t sources[MOST_SOURCES] = {0};
  for (int i = 2; i < argc; i++)
    sources[i - 2].location = argv[i];
  mfab_site_options_t options = {.size = sizeof options,
                                 .sources = sources,
                                 .source_count = (uint32_t)argc - 2,
                                 .tile = 32,
                                 .focus = 4,
                                 .summary = argv[1],
                                 .on_message = print};
  mfab_site_t *site = NULL;
  if (mfab_site_open(&options, &site) < 0)
    return fail(mfab_last_error());
  running = site;
  (void)sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL); /* cannot fail for this signal */
  int status = mfab_site_run(site) < 0 ? fail(mfab_last_error()) : 0;
  running = NULL;
  return mfab_site_close(site) < 0 ? fail(mfab_last_error()) : status;
}
