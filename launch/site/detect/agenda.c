#include "launch/site/detect/agenda.h"

#include "launch/first_error.h"

#include <stdlib.h>

mfab_status_t agenda_init(agenda_t *agenda, extent_t picture, uint32_t passes, uint32_t most_pieces,
                          uint32_t sources) {
  *agenda = (agenda_t){.picture = picture,
                       .passes = passes,
                       .most_pieces = most_pieces,
                       .source_count = sources,
                       .frames = calloc(sources, sizeof *agenda->frames),
                       .last_frames = calloc(sources, sizeof *agenda->last_frames)};
  bool complete = agenda->frames && agenda->last_frames;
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
  free(agenda->last_frames);
}

static piece_t piece_of(agenda_t *agenda, const mfab_choice_t *choice) {
  uint64_t *last_frame = &agenda->last_frames[choice->producer];
  *last_frame = region_label_frame(choice->label, *last_frame);
  piece_t piece = {.region =
                       region_from_label(choice->label, agenda->frames[choice->producer], agenda->picture),
                   .source = choice->producer,
                   .frame = *last_frame,
                   .owed = choice->reason == MFAB_REASON_FLOOR || choice->reason == MFAB_REASON_EXPLORE,
                   .home = choice->home};
  piece.region.worth = region_worth(&piece.region, choice->score);
  return piece;
}

void agenda_bundle(void *context, const mfab_decision_t *offer, uint32_t *bundles) {
  agenda_t *agenda = context;
  plan_t *plan = &agenda->plans[offer->round % DETECT_LAG];
  for (uint32_t i = 0; i < offer->count; i++)
    plan->pieces[i] = piece_of(agenda, &offer->choices[i]);
  planner_fit(agenda->planner, plan->pieces, offer->count);
  plan->round = offer->round;
  plan->count = 0;
  for (uint32_t i = 0; i < offer->count; i++) {
    bundles[i] = plan->pieces[i].picture;
    if (bundles[i] != MFAB_NO_BUNDLE)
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
