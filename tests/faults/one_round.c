/* Decides one round, destroys the rounds and closes. Each rank that gets through says so. */
#include <mailfab/mailfab.h>

#include <stdio.h>

int main(void) {
  mfab_fabric_t *fabric = NULL;
  mfab_rounds_t *rounds = NULL;
  const mfab_decision_t *decision = NULL;
  if (mfab_fabric_open(NULL, &fabric) < 0 ||
      mfab_rounds_create(fabric, &(mfab_rounds_options_t){.size = sizeof(mfab_rounds_options_t), .focus = 1},
                         &rounds) < 0 ||
      mfab_round_close(rounds, 0, 0, NULL) < 0 || mfab_round_decide(rounds, &decision) < 0 ||
      mfab_rounds_destroy(rounds) < 0 || mfab_fabric_close(fabric) < 0) {
    puts(mfab_last_error());
    return 1;
  }
  return printf("rank %d is through\n", mfab_launcher_rank()) < 0;
}
