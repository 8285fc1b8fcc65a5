#include "local/error.h"
#include "transport/group/carrier.h"

mfab_status_t mfab_zmq_join(mfab_group_t *group, const mfab_group_options_t *options) {
  (void)group;
  (void)options;
  return mfab_fail(MFAB_ERR_UNAVAILABLE, "this build has no ZeroMQ, which joins ranks without MPI; install "
                                         "libzmq3-dev, and build again");
}
