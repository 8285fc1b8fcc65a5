/* Both mailboxes from your own kernels. Header-only: it needs C++17, and no -rdc or link step.
 *
 *   mfab::producer, mfab::consumer   the peripheral mailbox      (detail/pbm.cuh)
 *   mfab::focus                      a focus mailbox on the GPU  (detail/ftm.cuh)
 *   mfab::thread, warp, block        who makes a call together   (detail/groups.cuh)
 *
 * No call waits. Bound any loop that retries: the other side may not be running. */
#ifndef MAILFAB_DEVICE_CUH
#define MAILFAB_DEVICE_CUH

#include <mailfab/detail/ftm.cuh>
#include <mailfab/detail/pbm.cuh>

#endif
