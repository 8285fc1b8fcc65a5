#include "transport/group/zmq/roster.h"
#include "local/settings.h"
#include "transport/group/zmq/library.h"
#include "transport/group/zmq/listener.h"

#include <mailfab/link.h>

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Equal for the processes that share abstract Unix sockets. */
typedef struct network_id {
  char boot[40];
  uint64_t space;
} network_id_t;

/* What a rank brings to each of the two allgathers. */
typedef struct card {
  int32_t rank;
  int32_t status;
  char error[256];
  network_id_t network;
  mfab_seed_t seed; /* rank 0's counts */
  mfab_address_t address;
} card_t;

static const char *given_or(const char *given, mfab_setting_id_t setting) {
  return given && *given ? given : mfab_setting_text(setting);
}

static mfab_status_t listen_at_own(mfab_roster_t *roster) {
  return mfab_listener_open(&roster->addresses[roster->rank], roster->rank, &roster->listener);
}

static void name_local_socket(mfab_roster_t *roster, int rank) {
  mfab_address_t *address = &roster->addresses[rank];
  (void)snprintf(address->host, sizeof address->host, "@mailfab-%016" PRIx64 "%016" PRIx64 "-%d",
                 roster->keys.label[0], roster->keys.label[1], rank);
}

static mfab_status_t make_by_name(const char *name, mfab_roster_t *roster) {
  mfab_seed_t seed;
  mfab_status_t status = mfab_zmq_load();
  if (status >= 0)
    status = mfab_seed_of_user(&seed);
  if (status >= 0)
    status = mfab_keys_derive(&seed, name, &roster->keys);
  for (int rank = 0; status >= 0 && rank < roster->ranks; rank++)
    name_local_socket(roster, rank);
  return status < 0 ? status : listen_at_own(roster);
}

static mfab_status_t make_by_peers(const char *secret, mfab_roster_t *roster) {
  if (!*secret)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "a list of peers needs a secret; give every rank the same MAILFAB_SECRET, "
                     "such as one from `openssl rand -hex 32`");
  mfab_status_t status = mfab_zmq_load();
  if (status >= 0)
    status = mfab_keys_derive(&(mfab_seed_t){0}, secret, &roster->keys);
  return status < 0 ? status : listen_at_own(roster);
}

static mfab_status_t identify_network(network_id_t *id) {
  struct stat facts;
  int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
  bool known =
      file >= 0 && read(file, id->boot, sizeof id->boot) > 0 && stat("/proc/self/ns/net", &facts) == 0;
  mfab_status_t status = known ? MFAB_OK : mfab_fail_system("reading which host this is from /proc");
  id->space = known ? facts.st_ino : 0;
  if (file >= 0)
    (void)close(file); /* nothing was written */
  return status;
}

/* Every rank gets the error of the lowest that brings one. */
static mfab_status_t exchange(const mfab_group_options_t *options, mfab_status_t own, card_t *mine,
                              card_t *all) {
  mine->status = own;
  if (own < 0)
    (void)snprintf(mine->error, sizeof mine->error, "%s", mfab_last_error());
  mfab_status_t status = options->allgather(options->context, mine, sizeof *mine, all);
  for (int rank = 0; status >= 0 && rank < options->ranks; rank++) {
    card_t *card = &all[rank];
    card->error[sizeof card->error - 1] = card->address.host[MFAB_HOST_BYTES - 1] = '\0';
    if (card->rank != rank)
      status = mfab_fail(MFAB_ERR_ARGUMENT, "the allgather has rank %d in place %d; is a rank doubled?",
                         card->rank, rank);
    else if (card->status < 0)
      status = mfab_fail(card->status, "rank %d: %s", rank, card->error);
  }
  return status;
}

static bool share_a_network(const card_t *a, const card_t *b) {
  return memcmp(&a->network, &b->network, sizeof a->network) == 0;
}

static bool are_all_here(const card_t *all, int ranks) {
  for (int rank = 1; rank < ranks; rank++)
    if (!share_a_network(&all[rank], &all[0]))
      return false;
  return true;
}

/* Leaves `own` empty if this host knows itself only as loopback. */
static void guess_address(const char *given, mfab_address_t *own) {
  char name[MFAB_HOST_BYTES] = "";
  const char *master = getenv("MASTER_ADDR");
  (void)snprintf(own->host, sizeof own->host, "%s", given);
  if (!*given && !(master && mfab_address_towards(master, own)) && gethostname(name, sizeof name - 1) == 0)
    (void)mfab_address_towards(name, own);
}

static mfab_status_t choose_address(mfab_roster_t *roster, const card_t *all) {
  const card_t *mine = &all[roster->rank];
  mfab_address_t *own = &roster->addresses[roster->rank];
  *own = mine->address;
  if (are_all_here(all, roster->ranks))
    name_local_socket(roster, roster->rank);
  for (int rank = 0; !*own->host && rank < roster->ranks; rank++)
    if (*all[rank].address.host && !share_a_network(&all[rank], mine))
      (void)mfab_address_towards(all[rank].address.host, own);
  if (!*own->host)
    return mfab_fail(MFAB_ERR_UNAVAILABLE,
                     "this host does not know the address by which the others reach it; set MAILFAB_ADDRESS");
  return MFAB_OK;
}

static mfab_status_t prepare_listener(const char *secret, mfab_roster_t *roster, const card_t *all) {
  mfab_status_t status = mfab_keys_derive(&all[0].seed, secret, &roster->keys);
  if (status >= 0)
    status = choose_address(roster, all);
  return status < 0 ? status : listen_at_own(roster);
}

static mfab_status_t make_by_allgather(const mfab_group_options_t *options, mfab_roster_t *roster) {
  card_t mine = {.rank = roster->rank};
  card_t *all = calloc((size_t)roster->ranks, sizeof *all);
  if (!all)
    return mfab_fail_memory("the ranks' addresses");
  guess_address(given_or(options->address, MFAB_SETTING_ADDRESS), &mine.address);
  mfab_status_t status = mfab_zmq_load();
  if (status >= 0)
    status = identify_network(&mine.network);
  if (status >= 0)
    status = mfab_random_bytes(&mine.seed, sizeof mine.seed);
  status = exchange(options, status, &mine, all);
  if (status >= 0) {
    status = prepare_listener(given_or(options->secret, MFAB_SETTING_SECRET), roster, all);
    mine.address = roster->addresses[roster->rank];
    status = exchange(options, status, &mine, all);
  }
  for (int rank = 0; status >= 0 && rank < roster->ranks; rank++)
    roster->addresses[rank] = all[rank].address;
  free(all);
  return status;
}

static mfab_status_t count_ranks(const mfab_group_options_t *options, mfab_roster_t *roster) {
  if (!!options->name + !!options->peers + !!options->allgather != 1)
    return mfab_fail(MFAB_ERR_ARGUMENT, "a group takes one of a name, a list of peers and an allgather");
  if (options->name && !*options->name)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the group's name is empty");
  roster->rank = options->rank;
  roster->ranks = options->ranks;
  mfab_status_t status =
      options->peers ? mfab_addresses_parse(options->peers, &roster->addresses, &roster->ranks) : MFAB_OK;
  if (status < 0)
    return status;
  if (options->ranks != 0 && options->ranks != roster->ranks)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the group has %d ranks, and its list of peers %d", options->ranks,
                     roster->ranks);
  if (roster->ranks < 1 || roster->ranks > MFAB_MAX_RANKS)
    return mfab_fail(roster->ranks < 1 ? MFAB_ERR_ARGUMENT : MFAB_ERR_LIMIT,
                     "the group has %d ranks; it takes 1 to %d", roster->ranks, MFAB_MAX_RANKS);
  if (roster->rank < 0 || roster->rank >= roster->ranks)
    return mfab_fail(MFAB_ERR_ARGUMENT, "this is rank %d, and the group has ranks 0 to %d", roster->rank,
                     roster->ranks - 1);
  return MFAB_OK;
}

mfab_status_t mfab_roster_make(const mfab_group_options_t *given, mfab_roster_t *roster) {
  mfab_group_options_t options;
  *roster = (mfab_roster_t){.listener = -1};
  mfab_status_t status = mfab_options_read(&options, sizeof options, given);
  if (status >= 0)
    status = count_ranks(&options, roster);
  if (status < 0 || roster->ranks == 1)
    return status;
  if (options.peers)
    return make_by_peers(given_or(options.secret, MFAB_SETTING_SECRET), roster);
  roster->addresses = calloc((size_t)roster->ranks, sizeof *roster->addresses);
  if (!roster->addresses)
    return mfab_fail_memory("the ranks' addresses");
  return options.name ? make_by_name(options.name, roster) : make_by_allgather(&options, roster);
}

void mfab_roster_free(mfab_roster_t *roster) {
  if (roster->listener >= 0)
    (void)close(roster->listener); /* nothing was written */
  free(roster->addresses);
}
