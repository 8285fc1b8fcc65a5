#include "consensus/decide/seats.h"

#include "local/error.h"

#include <stdlib.h>

mfab_status_t mfab_seats_init(mfab_seats_t *seats, uint32_t ranks) {
  *seats = (mfab_seats_t){ranks, -1, calloc(ranks, sizeof *seats->each), calloc(ranks, sizeof *seats->order)};
  if (!seats->each || !seats->order)
    return mfab_fail_memory("the seats of the ranks");
  for (uint32_t rank = 0; rank < ranks; rank++) {
    seats->each[rank].voted = true;
    seats->order[rank] = rank;
  }
  return MFAB_OK;
}

void mfab_seats_free(mfab_seats_t *seats) {
  free(seats->each);
  free(seats->order);
}

static void seat(mfab_seats_t *seats, uint32_t rank, uint64_t round) {
  uint32_t place = 0;
  while (seats->order[place] != rank)
    place++;
  memmove(&seats->order[place], &seats->order[place + 1], (seats->ranks - 1 - place) * sizeof *seats->order);
  seats->order[seats->ranks - 1] = rank;
  seats->each[rank].since = round;
  seats->newcomer = (int32_t)rank;
}

void mfab_seats_follow(mfab_seats_t *seats, const mfab_ballot_t *tally, const bool *present,
                       uint64_t next_round) {
  uint32_t voters = 0;
  seats->newcomer = -1;
  for (uint32_t rank = 0; rank < seats->ranks; rank++) {
    seats->each[rank].voted = present[rank];
    seats->each[rank].leaving = false;
    voters += present[rank];
  }
  for (uint32_t i = tally->head.entries;
       i-- > 0 && mfab_entry_account(&tally->entries[i]) >= MFAB_ACCOUNT_SEAT;) {
    const mfab_entry_t *entry = &tally->entries[i];
    uint32_t rank = mfab_entry_id(entry);
    if (mfab_entry_account(entry) == MFAB_ACCOUNT_LEAVING)
      seats->each[rank].leaving = true;
    else if (mfab_entry_account(entry) == MFAB_ACCOUNT_SEAT && entry->count == voters && !present[rank])
      seat(seats, rank, next_round);
  }
}

bool mfab_seats_employ(const mfab_seats_t *seats, uint32_t rank) {
  for (uint32_t other = 0; seats->each[rank].leaving && other < seats->ranks; other++)
    if (seats->each[other].voted && !seats->each[other].leaving)
      return false;
  return true;
}
