/* What each rank finds on its host, and the advice that follows from it. */
#ifndef MAILFAB_COMMAND_CHECK_HOSTS_H
#define MAILFAB_COMMAND_CHECK_HOSTS_H

#include <mailfab/fabric.h>

enum { HOST_MOST_INTERFACES = 16, ADVICE_MOST = 32, ADVICE_BYTES = 640 };

typedef struct host_interface {
  char name[16];
  char address[16]; /* IPv4 */
} host_interface_t;

typedef struct host_facts {
  char machine[64];
  char lack_of_gpu[160]; /* why the backend fell back to the CPU, or empty */
  uint8_t gpu_uuid[16];
  bool on_gpu;
  bool under_mps;
  bool on_one_core; /* of several */
  bool mpi_has_its_interface;
  bool tolerates_loss;
  bool has_infiniband;
  bool uses_infiniband;
  uint32_t machine_cores;
  uint32_t interface_count;
  host_interface_t interfaces[HOST_MOST_INTERFACES];
} host_facts_t;

mfab_status_t host_survey(mfab_fabric_t *fabric, host_facts_t *facts);

/* Whether the rank shares its GPU, and no MPS lets their kernels run at the same time. */
bool takes_turns(const host_facts_t *hosts, int ranks, int rank);

/* Each piece of advice is kept once, with the first place that it applies to. */
typedef struct advice {
  uint32_t count;
  struct piece_of_advice {
    char place[32]; /* "rank 1" or "ranks 0 and 1" */
    uint32_t more_places;
    char text[ADVICE_BYTES];
  } pieces[ADVICE_MOST];
} advice_t;

/* `peer` is negative for advice on one rank. */
void advise(advice_t *advice, int rank, int peer, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void advise_on_hosts(advice_t *advice, const host_facts_t *hosts, int ranks);

#endif
