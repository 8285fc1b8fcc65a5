/* What mailfab check prints, and writes to --json. */
#include "launch/command/check.h"
#include "launch/first_error.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS_IN_A_MATRIX = 16, MOST_WRONG_LINES = 20, MEDIUM_BYTES = 48 };

typedef enum figure { LATENCY, LANE_LATENCY, COPIED, LENT, EXPECTED, FIGURES } figure_t;

static const struct {
  const char *title;
  const char *key;
} figures[FIGURES] = {{"Latency of a record, in us", "latency_us"},
                      {"Latency of a kernel lane, in us", "lane_latency_us"},
                      {"Copied tensors, in GB/s", "copied_gb_per_s"},
                      {"Lent tensors, in GB/s", "lent_gb_per_s"},
                      {"Expected at most, in GB/s", "expected_gb_per_s"}};

/* One direction of a link. */
typedef struct way {
  int from;
  int to;
  mfab_link_info_t link;
  char medium[MEDIUM_BYTES];
  double figures[FIGURES]; /* 0 for none */
  const findings_t *arrived;
} way_t;

typedef struct report {
  const check_t *check;
  way_t *ways; /* by sender, and then by receiver */
  size_t count;
  advice_t advice;
} report_t;

static void name_medium(way_t *way) {
  const mfab_link_info_t *link = &way->link;
  if (link->generation > 0 && link->lanes > 0)
    (void)snprintf(way->medium, sizeof way->medium, "%s %u x%u", link->medium, link->generation, link->lanes);
  else
    (void)snprintf(way->medium, sizeof way->medium, "%s", link->medium);
}

static mfab_status_t collect_way(const check_t *check, const findings_t *all, int from, int to, way_t *way) {
  const findings_t *sent = &all[from * check->ranks + to];
  *way = (way_t){from, to, {.size = sizeof way->link}, .arrived = &all[to * check->ranks + from]};
  mfab_status_t status = mfab_fabric_get_link_info(check->fabric, from, to, &way->link);
  if (status < 0)
    return status;
  const findings_t *lower = from < to ? sent : way->arrived;
  way->figures[LATENCY] = lower->latency_us;
  way->figures[LANE_LATENCY] = lower->lane_latency_us;
  way->figures[COPIED] = sent->copied_gb_per_s;
  way->figures[LENT] = sent->lent_gb_per_s;
  way->figures[EXPECTED] = way->link.peak_bytes_per_s / 1e9;
  name_medium(way);
  return MFAB_OK;
}

static void advise_on_link(advice_t *advice, const way_t *way) {
  const mfab_link_info_t *link = &way->link;
  if (way->from < way->to && *link->advice)
    advise(advice, way->from, way->to, "the link is %s (%s); %s%s%s", mfab_link_name(link->kind),
           link->reason, link->advice, *link->detail ? ". NCCL's failure: " : "", link->detail);
  if ((link->kind == MFAB_LINK_P2P || link->kind == MFAB_LINK_SHM) && way->figures[LENT] == 0)
    advise(advice, way->from, way->to,
           "a pool's tensors were copied, and not lent; unset MAILFAB_COPY_TENSORS, or else find out why the "
           "peer cannot map the pool");
}

static void advise_on_progress(advice_t *advice, int rank, mfab_progress_kind_t progress) {
  if (progress == MFAB_PROGRESS_BARRED_BY_MPI)
    advise(advice, rank, -1,
           "the links move only within the program's calls; use an MPI that gives MPI_THREAD_MULTIPLE");
  else if (progress == MFAB_PROGRESS_MANUAL)
    advise(advice, rank, -1, "the links move only within the program's calls; unset MAILFAB_PROGRESS");
}

static mfab_status_t collect(report_t *report, const findings_t *all) {
  const check_t *check = report->check;
  advise_on_hosts(&report->advice, check->hosts, check->ranks);
  for (int from = 0; from < check->ranks; from++) {
    mfab_rank_info_t info = {.size = sizeof info};
    mfab_status_t status = mfab_fabric_get_rank_info(check->fabric, from, &info);
    if (status >= 0)
      advise_on_progress(&report->advice, from, info.progress);
    for (int to = 0; status >= 0 && to < check->ranks; to++)
      status = collect_way(check, all, from, to, &report->ways[report->count++]);
    if (status < 0)
      return status;
  }
  for (size_t i = 0; i < report->count; i++)
    advise_on_link(&report->advice, &report->ways[i]);
  return MFAB_OK;
}

static void print_figure(int width, double value, const char *none) {
  if (value > 0)
    printf(" %*.*f", width, value < 0.1 ? 4 : value < 10 ? 2 : value < 100, value);
  else
    printf(" %*s", width, none);
}

/* With FIGURES, the matrix has the kinds of link. */
static void print_matrix(const report_t *report, figure_t figure) {
  bool any = figure >= EXPECTED;
  for (size_t i = 0; !any && i < report->count; i++)
    any = report->ways[i].figures[figure] > 0;
  if (!any)
    return;
  printf("\n%s\n    ",
         figure == FIGURES ? "Links, from each row's rank to each column's" : figures[figure].title);
  for (int to = 0; to < report->check->ranks; to++)
    printf(" %7d", to);
  for (const way_t *way = report->ways; way < report->ways + report->count; way++) {
    if (way->to == 0)
      printf("\n%4d", way->from);
    if (figure == FIGURES)
      printf(" %7s", mfab_link_name(way->link.kind));
    else
      print_figure(7, way->figures[figure], figure == EXPECTED && way->from != way->to ? "unknown" : "-");
  }
  printf("\n");
}

static int compare_doubles(double a, double b) {
  return (a > b) - (a < b);
}

/* Ways that should be equally fast compare equal. */
static int compare_classes(const void *first, const void *second) {
  const way_t *a = first;
  const way_t *b = second;
  int order =
      a->link.kind != b->link.kind ? (int)a->link.kind - (int)b->link.kind : strcmp(a->medium, b->medium);
  return order != 0 ? order : compare_doubles(a->figures[EXPECTED], b->figures[EXPECTED]);
}

static int compare_by_figure(const void *a, const void *b, void *figure) {
  return compare_doubles(((const way_t *)a)->figures[*(figure_t *)figure],
                         ((const way_t *)b)->figures[*(figure_t *)figure]);
}

static void print_class(way_t *ways, size_t count) {
  printf("\n%s links by %s: %zu one-way", mfab_link_name(ways->link.kind),
         strcmp(ways->medium, "unknown") == 0 ? "an unknown medium" : ways->medium, count);
  if (ways->figures[EXPECTED] > 0)
    printf(", expected at most %.4g GB/s\n", ways->figures[EXPECTED]);
  else
    printf(", expected rate unknown\n");
  for (figure_t figure = 0; figure < EXPECTED; figure++) {
    qsort_r(ways, count, sizeof *ways, compare_by_figure, &figure);
    size_t first = 0;
    while (first < count && ways[first].figures[figure] == 0)
      first++;
    if (first == count)
      continue;
    const way_t *worst = figure < COPIED ? &ways[count - 1] : &ways[first];
    printf("  %-32s median", figures[figure].title);
    print_figure(7, ways[(first + count) / 2].figures[figure], "-");
    printf(", worst");
    print_figure(7, worst->figures[figure], "-");
    printf(" from rank %d to rank %d\n", worst->from, worst->to);
  }
}

/* Reorders the ways. */
static void print_classes(report_t *report) {
  qsort(report->ways, report->count, sizeof *report->ways, compare_classes);
  for (size_t first = 0, end = 0; first < report->count; first = end) {
    while (end < report->count && compare_classes(&report->ways[first], &report->ways[end]) == 0)
      end++;
    if (report->ways[first].link.kind != MFAB_LINK_SELF)
      print_class(report->ways + first, end - first);
  }
}

static void print_traffic(const report_t *report) {
  size_t lines = 0;
  printf("\nData\n");
  for (traffic_t traffic = 0; traffic < TRAFFIC_KINDS; traffic++) {
    size_t checked = 0;
    size_t wrong = 0;
    for (const way_t *way = report->ways; way < report->ways + report->count; way++) {
      checked += way->arrived->checked[traffic] > 0;
      wrong += way->arrived->wrong[traffic] > 0;
    }
    size_t shown = wrong > 0 ? wrong : checked;
    printf("  %-24s ", traffic_name(traffic));
    if (checked == 0)
      printf("not run: no link carries them\n");
    else
      printf("%s on %zu link%s\n", wrong > 0 ? "WRONG" : "right", shown, shown == 1 ? "" : "s");
    for (const way_t *way = report->ways; way < report->ways + report->count; way++)
      if (way->arrived->wrong[traffic] > 0 && lines++ < MOST_WRONG_LINES)
        printf("    from rank %d to rank %d by %s: %u of %u runs of %d bytes\n", way->from, way->to,
               mfab_link_name(way->link.kind), way->arrived->wrong[traffic], way->arrived->checked[traffic],
               CHECK_RECORD_BYTES);
  }
}

static void print_advice(const report_t *report) {
  printf(report->advice.count > 0 ? "\nWhat to change\n" : "\nNothing was found to change.\n");
  for (uint32_t i = 0; i < report->advice.count; i++) {
    const struct piece_of_advice *piece = &report->advice.pieces[i];
    printf("  %s", piece->place);
    if (piece->more_places > 0)
      printf(" (and %u more)", piece->more_places);
    printf(": %s\n", piece->text);
  }
}

static void print_report(report_t *report) {
  const check_t *check = report->check;
  int gpus = 0;
  for (int rank = 0; rank < check->ranks; rank++) {
    int first = 0;
    while (memcmp(check->hosts[first].gpu_uuid, check->hosts[rank].gpu_uuid, sizeof check->hosts->gpu_uuid) !=
           0)
      first++;
    gpus += check->hosts[rank].on_gpu && first == rank;
  }
  printf("mailfab %s checked %d rank%s on %d GPU%s, with batches of %zu KiB of tensors.\n", mfab_version(),
         check->ranks, check->ranks == 1 ? "" : "s", gpus, gpus == 1 ? "" : "s", check->batch_bytes >> 10);
  if (check->ranks <= MOST_RANKS_IN_A_MATRIX) {
    print_matrix(report, FIGURES);
    for (figure_t figure = 0; figure < FIGURES; figure++)
      print_matrix(report, figure);
  }
  print_traffic(report);
  print_classes(report);
  print_advice(report);
}

#if MAILFAB_HAS_JANSSON
static json_t *describe_way(const way_t *way) {
  json_t *traffic = json_object();
  for (traffic_t each = 0; each < TRAFFIC_KINDS; each++)
    if (way->arrived->checked[each] > 0)
      traffic = with_key(traffic, traffic_name(each),
                         json_pack("{sI sI}", "checked", (json_int_t)way->arrived->checked[each], "wrong",
                                   (json_int_t)way->arrived->wrong[each]));
  json_t *described = json_pack("{si si ss ss ss so}", "from", way->from, "to", way->to, "kind",
                                mfab_link_name(way->link.kind), "reason", way->link.reason, "medium",
                                way->medium, "traffic", traffic);
  for (figure_t figure = 0; figure < FIGURES; figure++)
    described = with_key(described, figures[figure].key,
                         way->figures[figure] > 0 ? json_real(way->figures[figure]) : json_null());
  return described;
}

static json_t *describe(const report_t *report) {
  json_t *links = json_array();
  json_t *advice = json_array();
  for (size_t i = 0; i < report->count; i++)
    links = with_element(links, describe_way(&report->ways[i]));
  for (const struct piece_of_advice *piece = report->advice.pieces;
       piece < report->advice.pieces + report->advice.count; piece++)
    advice = with_element(advice, json_pack("{ss si ss}", "place", piece->place, "more_places",
                                            (int)piece->more_places, "text", piece->text));
  return json_pack("{si sI so so}", "ranks", report->check->ranks, "batch_bytes",
                   (json_int_t)report->check->batch_bytes, "links", links, "advice", advice);
}
#endif

mfab_status_t check_report(const check_t *check, const findings_t *all, json_file_t *json) {
  report_t report = {.check = check};
  report.ways = calloc((size_t)check->ranks * (size_t)check->ranks, sizeof *report.ways);
  mfab_status_t status = report.ways ? collect(&report, all) : out_of_host_memory();
#if MAILFAB_HAS_JANSSON
  json_t *described = status >= 0 ? describe(&report) : NULL;
#endif
  if (status >= 0)
    print_report(&report);
#if MAILFAB_HAS_JANSSON
  if (status >= 0)
    status = json_file_write(json, described);
#else
  (void)json;
#endif
  free(report.ways);
  return status;
}
