#include "consensus/decide/bundle.h"

#include "local/error.h"

#include <stdlib.h>

mfab_status_t mfab_bundles_init(mfab_bundles_t *bundles, const mfab_terms_t *terms) {
  size_t most = (size_t)terms->focus + 1;
  *bundles = (mfab_bundles_t){.of_choice = calloc(most, sizeof *bundles->of_choice),
                              .keys = calloc(most, sizeof *bundles->keys),
                              .tags = calloc(most, sizeof *bundles->tags),
                              .leader_of = calloc(most, sizeof *bundles->leader_of),
                              .sizes = calloc(most, sizeof *bundles->sizes),
                              .leaders = calloc(most, sizeof *bundles->leaders),
                              .leader_tags = calloc(most, sizeof *bundles->leader_tags)};
  bool complete = bundles->of_choice && bundles->keys && bundles->tags && bundles->leader_of &&
                  bundles->sizes && bundles->leaders && bundles->leader_tags;
  return complete ? MFAB_OK : mfab_fail_memory("bundles");
}

void mfab_bundles_free(mfab_bundles_t *bundles) {
  free(bundles->of_choice);
  free(bundles->keys);
  free(bundles->tags);
  free(bundles->leader_of);
  free(bundles->sizes);
  free(bundles->leaders);
  free(bundles->leader_tags);
}

mfab_status_t mfab_bundles_form(mfab_bundles_t *bundles, const mfab_terms_t *terms, mfab_decision_t *decision,
                                mfab_choice_t *choices, mfab_ballot_t *chosen) {
  for (uint32_t i = 0; i < decision->count; i++)
    bundles->of_choice[i] = MFAB_NO_BUNDLE;
  terms->bundle(terms->bundle_context, decision, bundles->of_choice);
  uint32_t kept = 0;
  for (uint32_t i = 0; i < decision->count; i++) {
    uint32_t bundle = bundles->of_choice[i];
    if (bundle == MFAB_NO_BUNDLE)
      continue;
    if (bundle >= terms->focus)
      return mfab_fail(MFAB_ERR_ARGUMENT, "the bundler gave bundle %u; they are below the focus, %u", bundle,
                       terms->focus);
    bundles->leader_of[bundle] = MFAB_NO_BUNDLE;
    bundles->of_choice[kept] = bundle;
    bundles->keys[kept] = chosen->keys[i];
    bundles->tags[kept] = chosen->tags[i];
    choices[kept++] = choices[i];
  }
  decision->count = kept;
  *chosen = (mfab_ballot_t){.head = chosen->head, .keys = bundles->keys, .tags = bundles->tags};
  chosen->head.candidates = kept;
  return MFAB_OK;
}

uint32_t mfab_bundles_place(mfab_bundles_t *bundles, mfab_placer_t *placer, mfab_choice_t *choices,
                            uint32_t count) {
  uint32_t leaders = 0;
  uint32_t largest = 1;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t *leader = &bundles->leader_of[bundles->of_choice[i]];
    if (*leader == MFAB_NO_BUNDLE) {
      *leader = leaders++;
      bundles->leaders[*leader] = choices[i];
      bundles->leader_tags[*leader] = bundles->tags[i];
      bundles->sizes[*leader] = 0;
    }
    bundles->sizes[*leader]++;
    largest = bundles->sizes[*leader] > largest ? bundles->sizes[*leader] : largest;
  }
  /* A worker that lacks room for all the tiles counts each bundle as the largest. */
  for (uint32_t rank = 0; rank < placer->terms->ranks; rank++)
    if (placer->workers[rank].free_slots < count)
      placer->workers[rank].free_slots /= largest;
  mfab_place(placer, bundles->leader_tags, bundles->leaders, leaders);
  uint32_t placed = 0;
  for (uint32_t i = 0; i < count; i++) {
    choices[i].rank = bundles->leaders[bundles->leader_of[bundles->of_choice[i]]].rank;
    placed += choices[i].rank >= 0;
  }
  return placed;
}
