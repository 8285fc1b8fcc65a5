/* Several GPUs on a machine that has none. A program that links this gets CPU devices with ordinals, UUIDs
 * and bus ids, which the topology takes for GPUs: ranks have p2p links, and nccl links through mock_nccl.c.
 * As on real GPUs, a peer's mapped memory reports the GPU where it lies, and a stream's NCCL work ends later.
 */
#ifndef MFAB_TESTS_SIMULATED_GPUS_H
#define MFAB_TESTS_SIMULATED_GPUS_H

#include <stdbool.h>
#include <stdint.h>

enum { SIMULATED_GPUS = 8 };

typedef enum simulated_machine {
  MACHINE_NONE,  /* the real devices */
  MACHINE_PEERS, /* each rank sees every GPU, in an order of its own, and all have peer access */
  MACHINE_NO_PEER_ACCESS,
  MACHINE_CGROUPS, /* each rank and its driver see one GPU, as under srun --gpus-per-task=1 */
  MACHINE_MIG,     /* each rank sees one slice of the same card */
} simulated_machine_t;

/* For the fabrics that are opened next. */
extern simulated_machine_t simulated_machine;

/* Ends the suite as skipped if this build has no mock of NCCL. */
void simulated_require_nccl(void);

/* Says that this memory lies on another GPU, until it is called again. NULL for none. */
void simulated_place_elsewhere(const void *memory, bool peer_access);

/* A stream of a simulated GPU. The mock counts its groups in it. */
typedef struct simulated_stream {
  uint64_t queued;
  uint64_t done;
} simulated_stream_t;

#endif
