#include "launch/site/detect/agenda.h"

#include "launch/first_error.h"

#include <stdlib.h>

enum { MOST_WAIT = 8 }; /* rounds without a look, after which a source that has lost all trust gets one */

mfab_status_t agenda_init(agenda_t *agenda, extent_t picture, uint32_t passes, uint32_t most_pieces,
                          uint32_t sources) {
  *agenda = (agenda_t){.picture = picture,
                       .passes = passes,
                       .most_pieces = most_pieces,
                       .source_count = sources,
                       .frames = calloc(sources, sizeof *agenda->frames),
                       .standings = calloc(sources, sizeof *agenda->standings)};
  bool complete = agenda->frames && agenda->standings;
  for (plan_t *plan = agenda->plans; plan < agenda->plans + DETECT_LAG; plan++) {
    plan->pieces = calloc(most_pieces + 1, sizeof *plan->pieces);
    complete &= plan->pieces != NULL;
  }
  return complete ? planner_open(picture, passes, most_pieces, sources, &agenda->planner)
                  : out_of_host_memory();
}

void agenda_free(agenda_t *agenda) {
  planner_close(agenda->planner);
  for (plan_t *plan = agenda->plans; plan < agenda->plans + DETECT_LAG; plan++)
    free(plan->pieces);
  free(agenda->frames);
  free(agenda->standings);
}

static piece_t piece_of(agenda_t *agenda, const mfab_choice_t *choice, uint64_t round) {
  standing_t *standing = &agenda->standings[choice->producer];
  standing->frame = region_label_frame(choice->label, standing->frame);
  piece_t piece = {.region =
                       region_from_label(choice->label, agenda->frames[choice->producer], agenda->picture),
                   .source = choice->producer,
                   .frame = standing->frame,
                   .home = choice->home};
  piece.region.worth = region_worth(&piece.region, choice->score);
  if (piece.region.kind != REGION_EVIDENCE)
    return piece;
  piece.owed =
      standing->offered++ < standing->floor || (!piece.region.filler && round >= standing->owed_from);
  piece.region.filler &= !piece.owed;
  standing->owed_from = piece.owed ? round + MOST_WAIT : standing->owed_from;
  return piece;
}

void agenda_bundle(void *context, const mfab_decision_t *offer, uint32_t *bundles) {
  agenda_t *agenda = context;
  plan_t *plan = &agenda->plans[offer->round % DETECT_LAG];
  for (uint32_t i = 0; i < offer->count; i++)
    plan->pieces[i] = piece_of(agenda, &offer->choices[i], offer->round);
  planner_fit(agenda->planner, plan->pieces, offer->count);
  plan->round = offer->round;
  plan->count = 0;
  for (uint32_t i = 0; i < offer->count; i++) {
    standing_t *standing = &agenda->standings[plan->pieces[i].source];
    standing->offered = 0;
    bundles[i] = plan->pieces[i].picture;
    if (bundles[i] == MFAB_NO_BUNDLE)
      continue;
    standing->owed_from = offer->round + MOST_WAIT;
    plan->pieces[plan->count++] = plan->pieces[i];
  }
}

const plan_t *agenda_adopt(agenda_t *agenda, const mfab_decision_t *decision) {
  plan_t *plan = &agenda->plans[decision->round % DETECT_LAG];
  for (uint32_t i = 0; i < plan->count; i++)
    plan->pieces[i].worker = decision->choices[i].rank;
  agenda->rounds = decision->round + 1;
  return plan;
}
