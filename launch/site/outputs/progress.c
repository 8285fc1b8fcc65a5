#include "launch/site/outputs/progress.h"
#include "launch/site/outputs/words.h"

#include <stdio.h>

#define RATE_SECONDS 1.0
#define WAITING_SECONDS 1.5

static const char *remark(const progress_t *progress, const snapshot_t *site, double seconds,
                          uint32_t healths) {
  if (site->interrupted)
    return "stopping";
  if (healths & 1U << HEALTH_DOWN)
    return "a source is down";
  if (healths & 1U << HEALTH_STALLED)
    return "a source is stalled";
  if (healths & 1U << HEALTH_FROZEN)
    return "a source is frozen";
  return seconds - progress->round_at > WAITING_SECONDS ? "waiting" : "";
}

const char *progress_describe(progress_t *progress, const snapshot_t *site, const mfab_telemetry_t *agreed,
                              double seconds, uint32_t healths) {
  if (site->rounds_played != progress->rounds)
    progress->round_at = seconds;
  progress->rounds = site->rounds_played;
  if (seconds - progress->marks[1].seconds >= RATE_SECONDS) {
    progress->marks[0] = progress->marks[1];
    progress->marks[1] = (progress_mark_t){seconds, site->rounds_played, agreed->analysed};
  }
  const progress_mark_t *since = &progress->marks[0];
  double span = seconds - since->seconds;
  uint64_t shed = agreed->chosen - agreed->analysed - agreed->in_flight;
  bool bounded = site->most_frames > 0 && !site->live;
  const char *note = remark(progress, site, seconds, healths);
  (void)snprintf(progress->line, sizeof progress->line,
                 "%ld:%02ld  %s%sround %s%s%s (%s/s), %s %ss (%s/s)%s%s%s", (long)seconds / 60,
                 (long)seconds % 60, note, *note ? "  " : "", count_words(site->rounds_played).text,
                 bounded ? " of " : "", bounded ? count_words(site->most_frames).text : "",
                 amount_words((double)(site->rounds_played - since->rounds) / span).text,
                 count_words(agreed->analysed).text, snapshot_part_name(site),
                 amount_words((double)(agreed->analysed - since->analysed) / span).text, shed ? ", " : "",
                 shed ? count_words(shed).text : "", shed ? " shed" : "");
  return progress->line;
}
