/* mailfab info. Opening the fabric has proved each link that it prints. */
#include "launch/command/commands.h"
#include "launch/gpu.h"

#include <mailfab/site.h>

enum { MOST_RANKS_LISTED_BY_PAIR = 16 };

static mfab_status_t print_ranks(mfab_fabric_t *fabric) {
  mfab_device_info_t device = {.size = sizeof device};
  mfab_status_t status = mfab_device_get_info(mfab_fabric_device(fabric), &device);
  printf("\nRanks\n");
  for (int rank = 0; status >= 0 && rank < mfab_fabric_ranks(fabric); rank++) {
    mfab_rank_info_t info = {.size = sizeof info};
    status = mfab_fabric_get_rank_info(fabric, rank, &info);
    if (status < 0)
      break;
    printf("  %-4d %s, cores %s, %s", rank, info.host, info.cores, backend_name(info.backend));
    if (info.backend == MFAB_BACKEND_CUDA)
      printf(" GPU %d (%s)", info.ordinal, info.device);
    else if (rank == 0 && *device.fallback)
      printf(" (%s)", device.fallback);
    printf("%s%s\n", *info.advice ? "; " : "", info.advice);
  }
  return status;
}

/* Beyond a few ranks, a row lists runs of peers that have the same link. */
static mfab_status_t print_reasons(mfab_fabric_t *fabric, int from) {
  int ranks = mfab_fabric_ranks(fabric);
  for (int first = from + 1, last; first < ranks; first = last + 1) {
    mfab_link_info_t link = {.size = sizeof link};
    mfab_link_info_t next = link;
    mfab_status_t status = mfab_fabric_get_link_info(fabric, from, first, &link);
    for (last = first; status >= 0 && ranks > MOST_RANKS_LISTED_BY_PAIR && last + 1 < ranks; last++) {
      status = mfab_fabric_get_link_info(fabric, from, last + 1, &next);
      if (status < 0 || next.reason != link.reason)
        break;
    }
    if (status < 0)
      return status;
    printf("  %d <-> %d", from, first);
    if (last > first)
      printf("..%d", last);
    printf("  %s: %s\n", mfab_link_name(link.kind), link.reason);
  }
  return MFAB_OK;
}

static mfab_status_t print_links(mfab_fabric_t *fabric) {
  int ranks = mfab_fabric_ranks(fabric);
  mfab_status_t status = MFAB_OK;
  printf("\nLinks%s\n      ",
         ranks > 1 ? ", each proved in both directions by writing and checking data" : "");
  for (int to = 0; to < ranks; to++)
    printf(" %4d", to);
  for (int from = 0; from < ranks; from++) {
    printf("\n  %-4d", from);
    for (int to = 0; status >= 0 && to < ranks; to++) {
      mfab_link_info_t link = {.size = sizeof link};
      status = mfab_fabric_get_link_info(fabric, from, to, &link);
      printf(" %4s", mfab_link_name(link.kind));
    }
  }
  printf(ranks > 1 ? "\n\n" : "\n");
  for (int from = 0; status >= 0 && from < ranks; from++)
    status = print_reasons(fabric, from);
  return status;
}

static mfab_status_t print_all(mfab_fabric_t *fabric) {
  printf("mailfab %s (%s)\n", mfab_version(), mfab_build_info());
  printf("Libraries: %s\n", mfab_site_build_info());
  mfab_status_t status = print_ranks(fabric);
  if (status >= 0)
    status = print_links(fabric);
  if (status < 0)
    return status;
  printf("\nSettings\n");
  const mfab_setting_t *setting;
  for (size_t i = 0; (setting = mfab_setting_at(i)); i++)
    printf("  %-23s %-13s %s\n", setting->name, mfab_setting_value(setting), setting->meaning);
  return MFAB_OK;
}

mfab_status_t command_info(const options_t *options) {
  mfab_fabric_options_t settings = options_for_fabric(options);
  mfab_fabric_t *fabric = NULL;
  mfab_status_t status = mfab_fabric_open(&settings, &fabric);
  if (status < 0)
    return status;
  status = mfab_fabric_rank(fabric) == 0 ? print_all(fabric) : MFAB_OK;
  first_error_t error = {0};
  first_error_keep(&error, mfab_fabric_agree(fabric, status));
  command_choose_reporter(fabric);
  return command_end(&error, mfab_fabric_close(fabric));
}
