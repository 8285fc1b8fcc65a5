#include "transport/group/launcher.h"
#include "local/settings.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct variables {
  const char *rank;
  const char *ranks;
} variables_t;

static const variables_t of_torchrun = {"RANK", "WORLD_SIZE"};
static const variables_t of_mpi[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                     {"PMI_RANK", "PMI_SIZE"},
                                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

static const char *text_of(const char *variable) {
  const char *text = getenv(variable);
  return text ? text : "";
}

static int number_of(const char *variable) {
  return (int)strtol(text_of(variable), NULL, 10);
}

static bool are_set(const variables_t *variables) {
  return getenv(variables->rank) && getenv(variables->ranks);
}

/* torchrun comes first, because srun or mpirun often starts one torchrun on each host. */
static const variables_t *find_variables(void) {
  if (getenv("TORCHELASTIC_RUN_ID") && are_set(&of_torchrun))
    return &of_torchrun;
  for (size_t i = 0; i < sizeof of_mpi / sizeof *of_mpi; i++)
    if (are_set(&of_mpi[i]))
      return &of_mpi[i];
  return NULL;
}

static bool is_given(mfab_setting_id_t setting) {
  return *mfab_setting_text(setting);
}

mfab_launcher_t mfab_launcher(void) {
  const variables_t *variables = find_variables();
  if (is_given(MFAB_SETTING_PEERS))
    return MFAB_LAUNCHER_PEERS;
  if (variables != &of_torchrun)
    return variables ? MFAB_LAUNCHER_MPI : MFAB_LAUNCHER_NONE;
  return number_of("LOCAL_WORLD_SIZE") == number_of("WORLD_SIZE") ? MFAB_LAUNCHER_TORCHRUN
                                                                  : MFAB_LAUNCHER_TORCHRUN_HOSTS;
}

int mfab_launched_rank(void) {
  const variables_t *variables = find_variables();
  if (is_given(MFAB_SETTING_PEERS) && is_given(MFAB_SETTING_RANK))
    return number_of("MAILFAB_RANK");
  return variables ? number_of(variables->rank) : 0;
}

int mfab_launcher_ranks(void) {
  const variables_t *variables = find_variables();
  if (!is_given(MFAB_SETTING_PEERS))
    return variables ? number_of(variables->ranks) : 1;
  int ranks = 1;
  for (const char *at = mfab_setting_text(MFAB_SETTING_PEERS); *at; at++)
    ranks += *at == ',';
  return ranks;
}

static mfab_status_t describe_peers(mfab_group_options_t *options) {
  const char *rank = mfab_setting_text(MFAB_SETTING_RANK);
  char *end = NULL;
  long number = strtol(rank, &end, 10);
  if (!*rank && !find_variables())
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "MAILFAB_PEERS is set, so set MAILFAB_RANK to this process's place in it, from 0");
  if (*end || number != (int)number)
    return mfab_fail(MFAB_ERR_ARGUMENT, "MAILFAB_RANK is '%s'; it takes a whole number", rank);
  options->peers = mfab_setting_text(MFAB_SETTING_PEERS);
  return MFAB_OK;
}

/* Ranks open their fabrics in the same order, so a count tells one fabric of a job from another. */
static void describe_torchrun(mfab_launched_group_t *group) {
  static unsigned opened;
  (void)snprintf(group->name, sizeof group->name, "torchrun %u %d %d %.200s %.200s",
                 __atomic_fetch_add(&opened, 1, __ATOMIC_RELAXED), number_of("TORCHELASTIC_RESTART_COUNT"),
                 number_of("MASTER_PORT"), text_of("MASTER_ADDR"), text_of("TORCHELASTIC_RUN_ID"));
  group->options.name = group->name;
  group->options.ranks = mfab_launcher_ranks();
}

mfab_status_t mfab_launched_group(mfab_launched_group_t *group) {
  group->options = (mfab_group_options_t){.size = sizeof group->options, .rank = mfab_launched_rank()};
  mfab_launcher_t launcher = mfab_launcher();
  if (launcher == MFAB_LAUNCHER_PEERS)
    return describe_peers(&group->options);
  if (is_given(MFAB_SETTING_RANK))
    return mfab_fail(MFAB_ERR_ARGUMENT, "MAILFAB_RANK is set, so set MAILFAB_PEERS to each rank's host:port");
  if (launcher == MFAB_LAUNCHER_TORCHRUN_HOSTS)
    return mfab_fail(
        MFAB_ERR_UNAVAILABLE,
        "torchrun has started %d ranks on several hosts, and only Python's Fabric can ask it where "
        "they are; set MAILFAB_PEERS and MAILFAB_SECRET",
        mfab_launcher_ranks());
  if (launcher != MFAB_LAUNCHER_TORCHRUN)
    return MFAB_EMPTY;
  describe_torchrun(group);
  return MFAB_OK;
}
