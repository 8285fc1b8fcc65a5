#include "launch/command/check_hosts.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool takes_turns(const host_facts_t *hosts, int ranks, int rank) {
  const host_facts_t *own = &hosts[rank];
  for (const host_facts_t *other = hosts; own->on_gpu && other < hosts + ranks; other++)
    if (other != own && other->on_gpu && memcmp(other->gpu_uuid, own->gpu_uuid, sizeof own->gpu_uuid) == 0 &&
        !(own->under_mps && other->under_mps))
      return true;
  return false;
}

void advise(advice_t *advice, int rank, int peer, const char *format, ...) {
  struct piece_of_advice piece = {0};
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(piece.text, sizeof piece.text, format, arguments);
  va_end(arguments);
  for (uint32_t i = 0; i < advice->count; i++) {
    if (strcmp(advice->pieces[i].text, piece.text) != 0)
      continue;
    advice->pieces[i].more_places++;
    return;
  }
  if (peer < 0)
    (void)snprintf(piece.place, sizeof piece.place, "rank %d", rank);
  else
    (void)snprintf(piece.place, sizeof piece.place, "ranks %d and %d", rank, peer);
  if (advice->count < ADVICE_MOST)
    advice->pieces[advice->count++] = piece;
}

static bool share_a_machine(const host_facts_t *a, const host_facts_t *b) {
  return strcmp(a->machine, b->machine) == 0;
}

/* An interface of `own` whose address another machine has too, or NULL. */
static const host_interface_t *find_doubled_address(const host_facts_t *own, const host_facts_t *hosts,
                                                    int ranks) {
  for (const host_facts_t *other = hosts; other < hosts + ranks; other++)
    for (uint32_t i = 0; !share_a_machine(own, other) && i < own->interface_count; i++)
      for (uint32_t j = 0; j < other->interface_count; j++)
        if (strcmp(own->interfaces[i].address, other->interfaces[j].address) == 0)
          return &own->interfaces[i];
  return NULL;
}

static void advise_on_network(advice_t *advice, const host_facts_t *hosts, int ranks, int rank) {
  const host_facts_t *own = &hosts[rank];
  const host_interface_t *doubled = find_doubled_address(own, hosts, ranks);
  bool has_infiniband_peer = false;
  for (const host_facts_t *other = hosts; other < hosts + ranks; other++)
    has_infiniband_peer |= other->has_infiniband && !share_a_machine(own, other);
  if (doubled && !own->mpi_has_its_interface)
    advise(advice, rank, -1,
           "%s has the address %s on several hosts, so MPI may call the wrong one and hang; name the real "
           "network with mpirun --mca btl_tcp_if_include NAME, and in NCCL_SOCKET_IFNAME",
           doubled->name, doubled->address);
  if (own->tolerates_loss && !share_a_machine(own, hosts))
    advise(advice, rank, -1,
           "--with-ft ulfm outlives a rank, but not a host: mpirun may then end the job with status 0, so "
           "let scripts test for the summary");
  if (own->has_infiniband && has_infiniband_peer && !own->uses_infiniband)
    advise(advice, rank, -1,
           "the host has InfiniBand, but the traffic goes by TCP; give mpirun --mca pml ucx, which "
           "--with-ft ulfm rules out, and leave NCCL_IB_DISABLE unset");
}

static bool is_crowded(const host_facts_t *own, const host_facts_t *hosts, int ranks) {
  uint32_t neighbours = 0;
  for (const host_facts_t *other = hosts; other < hosts + ranks; other++)
    neighbours += share_a_machine(own, other);
  return neighbours > own->machine_cores;
}

void advise_on_hosts(advice_t *advice, const host_facts_t *hosts, int ranks) {
  for (int rank = 0; rank < ranks; rank++) {
    if (*hosts[rank].lack_of_gpu)
      advise(advice, rank, -1, "no GPU was checked, because %s", hosts[rank].lack_of_gpu);
    if (takes_turns(hosts, ranks, rank))
      advise(advice, rank, -1,
             "ranks take turns on one GPU, at milliseconds a turn; run one rank for each GPU, or start "
             "MPS with nvidia-cuda-mps-control -d");
    if (hosts[rank].on_one_core && ranks > 1)
      advise(advice, rank, -1,
             "the rank is bound to one core, which its threads must share; give mpirun --bind-to none, or "
             "srun more --cpus-per-task");
    if (is_crowded(&hosts[rank], hosts, ranks))
      advise(advice, rank, -1,
             "the machine has more ranks than cores, so the figures show their turns; run fewer");
    advise_on_network(advice, hosts, ranks, rank);
  }
}
