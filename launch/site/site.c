/* The library's calls that check, open, run and close a site. */
#include "launch/c_locale.h"
#include "launch/path.h"
#include "launch/site/config/config.h"
#include "launch/site/config/source_list.h"
#include "launch/site/options.h"
#include "launch/site/site_state.h"
#include "launch/site/sources/secret.h"
#include "launch/site/wishes.h"

#include <stdlib.h>

static mfab_status_t check_folders(const mfab_site_options_t *options) {
  const char *const outputs[][2] = {
      {"--decisions", options->decisions}, {"--detections", options->detections},
      {"--summary", options->summary},     {"--report", options->report},
      {"--metrics", options->metrics},     {"--overlay", options->overlay}};
  for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++) {
    char *folder = path_folder(outputs[i][1] ? outputs[i][1] : "-");
    if (!folder && outputs[i][1])
      return mfab_fail(MFAB_ERR_ARGUMENT, "%s: the folder of %s does not exist", outputs[i][0],
                       outputs[i][1]);
    free(folder);
  }
  struct stat facts;
  if (options->state && stat(options->state, &facts) == 0 && !S_ISDIR(facts.st_mode))
    return mfab_fail(MFAB_ERR_ARGUMENT, "--state takes a folder, and %s is none", options->state);
  return MFAB_OK;
}

mfab_status_t mfab_site_check(const mfab_site_options_t *options) {
  mfab_site_options_t copy;
  mfab_status_t status = site_options_copy(options, &copy);
  if (status >= 0)
    status = sources_check_masks(copy.sources, copy.source_count);
  if (status >= 0)
    status = check_folders(&copy);
  if (status >= 0)
    status = site_check_outputs(&copy);
  if (status >= 0 && copy.listen)
    status = outputs_check_listen(copy.listen, copy.token);
  status = config_locate_error(copy.config, status);
  site_options_free(&copy);
  return fail_without_secrets(status);
}

mfab_status_t mfab_site_open(const mfab_site_options_t *options, mfab_site_t **site) {
  if (!site)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_site_open needs a place for the site");
  *site = NULL;
  site_t *made = calloc(1, sizeof *made);
  if (!made)
    return out_of_host_memory();
  first_error_t error = {0};
  locale_t locale = use_c_locale();
  first_error_t refusal = {0};
  first_error_keep(&refusal, site_options_copy(options, &made->options));
  first_error_keep(&refusal, stays_keep_options(made));
  /* Without a majority, nothing else is said until the timeout. */
  if (made->may_rejoin && refusal.status >= 0)
    site_notify(made, "waiting for the other ranks");
  mfab_status_t status = stays_begin(made, refusal);
  made->fabric_options.abstain = NULL; /* the caller's, and only for this call */
  first_error_keep(&error, config_locate_error(made->options.config, status));
  restore_locale(locale);
  if (error.status < 0) {
    (void)mfab_site_close(made); /* the error of the set-up is the one to tell */
    return fail_without_secrets(first_error_raise(&error));
  }
  *site = made;
  return MFAB_OK;
}

mfab_status_t mfab_site_run(mfab_site_t *site) {
  if (!site)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_site_run needs a site");
  if (site->has_run)
    return mfab_fail(MFAB_ERR_STATE, "a site runs once; close it, and open another");
  site->has_run = true;
  locale_t locale = use_c_locale();
  mfab_status_t status = stays_run(site);
  restore_locale(locale);
  return fail_without_secrets(status);
}

void mfab_site_stop(mfab_site_t *site) {
  if (site)
    atomic_store(&site->stop_requested, true);
}

void mfab_site_leave(mfab_site_t *site) {
  if (site)
    atomic_store(&site->leave_requested, true);
}

void mfab_site_reload(mfab_site_t *site) {
  if (site)
    atomic_store(&site->reload_requested, true);
}

mfab_status_t mfab_site_close(mfab_site_t *site) {
  if (!site)
    return MFAB_OK;
  bool goes_alone = site->goes_alone;
  mfab_status_t status = site_tear_down(site);
  if (goes_alone && status == MFAB_ERR_EVICTED) /* it was on its way out, or its run has said so */
    status = MFAB_OK;
  wishes_close(site);
  stays_free_options(site);
  site_options_free(&site->options);
  free(site);
  return status;
}

mfab_fabric_t *mfab_site_fabric(mfab_site_t *site) {
  return site ? site->fabric : NULL;
}

const char *mfab_site_build_info(void) {
  return
#if MAILFAB_HAS_FFMPEG
      "FFmpeg; "
#else
      "no FFmpeg, so only Y4M is read and written, and reports have no pictures; "
#endif
#if MAILFAB_HAS_JANSSON
      "Jansson; "
#else
      "no Jansson, so no --summary or --json; "
#endif
#if MAILFAB_HAS_YAML
      "LibYAML; "
#else
      "no LibYAML, so no config files; "
#endif
#if MAILFAB_HAS_MICROHTTPD
      "libmicrohttpd; "
#else
      "no libmicrohttpd, so no --listen; "
#endif
#if MAILFAB_HAS_ZEROMQ
      "ZeroMQ; "
#else
      "no ZeroMQ, so only MPI starts ranks; "
#endif
#if MAILFAB_HAS_CSV
      "libcsv";
#else
      "no libcsv, so no --truth";
#endif
}

char *mfab_site_hide_secrets(const char *text) {
  return message_for_display(text ? text : "");
}
