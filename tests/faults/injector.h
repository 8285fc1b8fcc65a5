/* Counts what the library holds, and fails one of its calls. It sees the library's host allocations, and the
 * backend table of every device. For one thread. */
#ifndef MFAB_TESTS_FAULTS_INJECTOR_H
#define MFAB_TESTS_FAULTS_INJECTOR_H

#include <mailfab/status.h>

typedef enum resource {
  HOST_BLOCKS,
  HOST_BYTES,
  DEVICE_BLOCKS,
  MAPPINGS,
  STREAMS,
  EVENTS,
  DESCRIPTORS,
  MPI_TRANSFERS, /* begun, and not seen to end */
  MPI_PARCELS,   /* ever sent by the mpi link */
  RESOURCES,
} resource_t;

extern const char *const resource_names[RESOURCES];

typedef struct holdings {
  int64_t of[RESOURCES];
} holdings_t;

holdings_t injector_holdings(void);

typedef enum fault { FAULT_ALLOCATION, FAULT_BACKEND, FAULTS } fault_t;

enum { INJECTOR_SPARE_ALL = INT32_MAX };

/* The call of this kind that comes after `spared` others fails. */
void injector_arm(fault_t fault, int spared);
/* The same, counting from when the next group is open: until then a rank cannot tell its peers. */
void injector_arm_in_group(fault_t fault, int spared);
/* Returns the name of the call that failed, or NULL if it never came. */
const char *injector_disarm(void);

/* Whether, in the last run that spared all, this call lay deep within a run of event creations. */
bool injector_is_repeat(int call);

#endif
