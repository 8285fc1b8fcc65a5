/* Calls to CUDA's driver, for the tests that allocate by it. */
#ifndef MFAB_TESTS_TRANSPORT_DRIVER_CUH
#define MFAB_TESTS_TRANSPORT_DRIVER_CUH

#include "tests/support/harness.h"

#include <cuda.h>
#include <dlfcn.h>

#define assert_cuda(call) ck_assert_int_eq(call, 0)
/* The driver is opened here, so that the test starts on a machine without one. */
#define DRIVER(call) reinterpret_cast<decltype(&call)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #call))

#endif
