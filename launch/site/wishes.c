#include "launch/site/wishes.h"

#include "launch/site/config/config.h"
#include "launch/site/detect/model.h"
#include "launch/site/detection.h"
#include "launch/site/service/watcher.h"
#include "launch/site/sources/secret.h"

#include <pthread.h>
#include <stdlib.h>

struct wishes {
  watcher_t *watcher;
  atomic_bool has_news;
  mfab_model_t model; /* only its labels, and as copies: between stays there is no detector */

  pthread_mutex_t lock; /* guards the rest */
  wish_t newest;        /* empty once it is taken */
  first_error_t refusal;
};

void wish_free(wish_t *wish) {
  source_list_free(&wish->list);
  free(wish->mask_stamps);
  wish->mask_stamps = NULL;
}

static uint64_t stamp_of(const char *mask) {
  struct stat file;
  if (!mask || stat(mask, &file) != 0)
    return 0;
  return (uint64_t)file.st_mtim.tv_sec * 1000000000U + (uint64_t)file.st_mtim.tv_nsec +
         (uint64_t)file.st_size;
}

static mfab_status_t complete(const site_t *site, wish_t *wish, uint32_t index) {
  mfab_source_t *source = &wish->list.each[index];
  wish->mask_stamps[index] = stamp_of(source->mask);
  source->name = source->name ? source->name : name_for_display(source->location);
  if (!source->name)
    return out_of_host_memory();
  for (uint32_t i = 0; i < index; i++)
    if (strcmp(wish->list.each[i].name, source->name) == 0)
      return mfab_fail(MFAB_ERR_ARGUMENT, "two cameras have the name %s; give each its own", source->name);
  classes_t classes;
  return source->classes
             ? source_blame(source, index, classes_read(source->classes, &site->wishes->model, &classes))
             : MFAB_OK;
}

static mfab_status_t make_wish(const site_t *site, const mfab_source_t *sources, uint32_t count,
                               wish_t *wish) {
  mfab_status_t status = sources_check(&site->options, sources, count);
  if (status >= 0)
    status = source_list_copy(sources, count, site->options.mask, &wish->list);
  if (status < 0)
    return status;
  wish->mask_stamps = calloc(count + 1, sizeof *wish->mask_stamps);
  status = wish->mask_stamps ? MFAB_OK : out_of_host_memory();
  for (uint32_t i = 0; status >= 0 && i < count; i++)
    status = complete(site, wish, i);
  return status < 0 ? status : sources_check_masks(wish->list.each, count);
}

mfab_status_t mfab_site_set_sources(mfab_site_t *site, const mfab_source_t *sources, uint32_t count) {
  if (!site)
    return mfab_fail(MFAB_ERR_ARGUMENT, "mfab_site_set_sources needs a site");
  wishes_t *wishes = site->wishes;
  if (!wishes)
    return mfab_fail(MFAB_ERR_STATE, "only a service can change its cameras; open the site as one");
  wish_t wish = {0};
  mfab_status_t status = make_wish(site, sources, count, &wish);
  if (status >= 0) {
    pthread_mutex_lock(&wishes->lock);
    wish_t older = wishes->newest;
    wishes->newest = wish;
    wish = older;
    wishes->has_news = true;
    pthread_mutex_unlock(&wishes->lock);
  }
  wish_free(&wish);
  return fail_without_secrets(status);
}

static void read_config(void *context, const mfab_site_config_t *config) {
  site_t *site = context;
  wishes_t *wishes = site->wishes;
  mfab_status_t status = config ? config_require_same_site(site->options.config, config) : MFAB_ERR_ARGUMENT;
  if (status >= 0)
    status = config_locate_error(
        config, mfab_site_set_sources(site, config->options->sources, config->options->source_count));
  pthread_mutex_lock(&wishes->lock);
  wishes->refusal.status = MFAB_OK;
  first_error_keep(&wishes->refusal, status);
  wishes->has_news = true;
  pthread_mutex_unlock(&wishes->lock);
}

static mfab_status_t copy_labels(const mfab_model_t *model, mfab_model_t *copy) {
  const char **labels = calloc(model->label_count + 1, sizeof *labels);
  bool copied = labels != NULL;
  *copy = (mfab_model_t){.labels = labels, .label_count = labels ? model->label_count : 0};
  for (uint32_t i = 0; model->labels && i < copy->label_count; i++)
    labels[i] = copy_text(model->labels[i], &copied);
  return copied ? MFAB_OK : out_of_host_memory();
}

mfab_status_t wishes_open(site_t *site) {
  const mfab_site_options_t *options = &site->options;
  wishes_t *made = site->wishes = malloc(sizeof *made);
  if (!made)
    return out_of_host_memory();
  *made = (wishes_t){.lock = PTHREAD_MUTEX_INITIALIZER};
  mfab_status_t status = site->detection ? copy_labels(detection_model(site), &made->model) : MFAB_OK;
  if (status >= 0)
    status = mfab_site_set_sources(site, options->sources, options->source_count);
  return status < 0 || !options->config ? status
                                        : watcher_open(options->config, read_config, site, &made->watcher);
}

void wishes_close(site_t *site) {
  if (!site->wishes)
    return;
  watcher_close(site->wishes->watcher);
  wish_free(&site->wishes->newest);
  for (uint32_t i = 0; i < site->wishes->model.label_count; i++)
    free((void *)site->wishes->model.labels[i]);
  free((void *)site->wishes->model.labels);
  free(site->wishes);
}

bool wishes_take(site_t *site, wish_t *wish) {
  wishes_t *wishes = site->wishes;
  if (!wishes->has_news)
    return false;
  pthread_mutex_lock(&wishes->lock);
  wish_t newest = wishes->newest;
  first_error_t refusal = wishes->refusal;
  wishes->newest = (wish_t){0};
  wishes->refusal.status = MFAB_OK;
  wishes->has_news = false;
  pthread_mutex_unlock(&wishes->lock);
  if (refusal.status < 0 && site->rank == site->writer)
    site_warn(site, "%s; the running set-up is kept", refusal.text);
  if (!newest.mask_stamps)
    return false;
  wish_free(wish);
  *wish = newest;
  return true;
}

void wishes_give_back(site_t *site, wish_t *wish) {
  wishes_t *wishes = site->wishes;
  pthread_mutex_lock(&wishes->lock);
  if (!wishes->newest.mask_stamps) {
    wishes->newest = *wish;
    *wish = (wish_t){0};
    wishes->has_news = true;
  }
  pthread_mutex_unlock(&wishes->lock);
  wish_free(wish);
}

void wishes_reload(site_t *site) {
  if (site->wishes->watcher)
    watcher_poke(site->wishes->watcher);
}
