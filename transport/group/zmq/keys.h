/* The CURVE keys of a job, which every rank makes from its secret. */
#ifndef MFAB_TRANSPORT_ZMQ_KEYS_H
#define MFAB_TRANSPORT_ZMQ_KEYS_H

#include <mailfab/status.h>

enum { MFAB_KEY_BYTES = 32 };

typedef struct mfab_key_pair {
  unsigned char secret[MFAB_KEY_BYTES];
  unsigned char public[MFAB_KEY_BYTES];
} mfab_key_pair_t;

typedef struct mfab_keys {
  mfab_key_pair_t listener;
  mfab_key_pair_t caller;
  uint64_t label[2]; /* names the job in the open, and gives nothing away */
} mfab_keys_t;

typedef struct mfab_seed {
  unsigned char bytes[MFAB_KEY_BYTES];
} mfab_seed_t;

mfab_status_t mfab_random_bytes(void *to, size_t bytes);

/* The seed that only this user's processes can read. The first to ask makes it. */
mfab_status_t mfab_seed_of_user(mfab_seed_t *seed);

mfab_status_t mfab_keys_derive(const mfab_seed_t *seed, const char *text, mfab_keys_t *keys);

#endif
