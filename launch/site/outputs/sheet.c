#include "launch/site/outputs/sheet.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sheet_family(sheet_t *sheet, const char *name, const char *help) {
  sheet->family = name;
  output_print(sheet->to, "# HELP mailfab_%s %s\n# TYPE mailfab_%s %s\n", name, help, name,
               strstr(name, "_total") ? "counter" : "gauge");
}

void sheet_single(sheet_t *sheet, const char *name, const char *help, double value) {
  sheet_family(sheet, name, help);
  output_print(sheet->to, "mailfab_%s %.15g\n", name, value);
}

void sheet_sample(sheet_t *sheet, double value, const char *format, ...) {
  char labels[128];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(labels, sizeof labels, format, arguments);
  va_end(arguments);
  output_print(sheet->to, "mailfab_%s{%s} %.15g\n", sheet->family, labels, value);
}

void sheet_write_tiles(sheet_t *sheet, const mfab_telemetry_t *agreed) {
  sheet_single(sheet, "tiles_chosen_total", "Tiles chosen.", (double)agreed->chosen);
  sheet_single(sheet, "tiles_analysed_total", "Tiles analysed.", (double)agreed->analysed);
  sheet_single(sheet, "tiles_in_flight", "Chosen tiles that have not ended.", (double)agreed->in_flight);
  sheet_family(sheet, "tiles_shed_total", "Chosen tiles that were not analysed.");
  sheet_sample(sheet, (double)agreed->expired, "cause=\"expired\"");
  sheet_sample(sheet, (double)agreed->demoted_no_slot, "cause=\"demoted_no_slot\"");
  sheet_sample(sheet, (double)agreed->demoted_no_room, "cause=\"demoted_no_room\"");
  sheet_sample(sheet, (double)agreed->lost, "cause=\"lost\"");
  sheet_single(sheet, "tiles_churn_total", "Chosen tiles that the round before had not chosen.",
               (double)agreed->churn);
}

void sheet_write_bytes(sheet_t *sheet, uint64_t zero_copy, uint64_t device_copy, uint64_t through_host,
                       double gpu_share) {
  sheet_family(sheet, "tile_bytes_total", "Bytes of tiles handed over.");
  sheet_sample(sheet, (double)zero_copy, "path=\"zero_copy\"");
  sheet_sample(sheet, (double)device_copy, "path=\"device_copy\"");
  sheet_sample(sheet, (double)through_host, "path=\"through_host\"");
  sheet_single(sheet, "gpu_share", "The part of those bytes that stayed in GPU memory.", gpu_share);
}

void sheet_write_mailboxes(sheet_t *sheet, const sheet_mailbox_t *mailboxes, size_t count, double seconds) {
  static const char *const families[][2] = {
      {"mailbox_pushed_total", "Records or tiles pushed."},
      {"mailbox_popped_total", "Records or tiles popped."},
      {"mailbox_refused_total", "Offers to a full mailbox."},
      {"mailbox_pushed_per_second", "The mean rate of pushes."},
      {"mailbox_depth", "Records or tiles that wait."},
      {"mailbox_capacity", "The most that can wait."},
      {"mailbox_latency_seconds", "Percentiles of the time from push to pop, since the start."}};
  enum { LATENCY = 6 };
  for (int which = 0; which <= LATENCY; which++) {
    sheet_family(sheet, families[which][0], families[which][1]);
    for (size_t at = 0; at < count; at++) {
      const sheet_mailbox_t *mailbox = &mailboxes[at];
      const mfab_mailbox_telemetry_t *box = mailbox->figures;
      double values[] = {(double)box->pushed,  (double)box->popped,
                         (double)box->refused, seconds > 0 ? (double)box->pushed / seconds : 0,
                         (double)box->depth,   (double)box->capacity,
                         box->latency_p50_us,  box->latency_p95_us,
                         box->latency_p99_us};
      if (which != LATENCY)
        sheet_sample(sheet, values[which], "rank=\"%d\",mailbox=\"%s\"", mailbox->rank, mailbox->name);
      for (int i = 0; which == LATENCY && box->timed > 0 && i < 3; i++)
        sheet_sample(sheet, values[LATENCY + i] / 1e6, "rank=\"%d\",mailbox=\"%s\",percentile=\"%d\"",
                     mailbox->rank, mailbox->name, (const int[]){50, 95, 99}[i]);
    }
  }
}
