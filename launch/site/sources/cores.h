#ifndef MFAB_VIDEO_CORES_H
#define MFAB_VIDEO_CORES_H

#include <sched.h>
#include <stdint.h>

/* The cores that the calling thread may run on. */
static inline uint32_t count_cores(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (uint32_t)CPU_COUNT(&cores) : 1;
}

#endif
