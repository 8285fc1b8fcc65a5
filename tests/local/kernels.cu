/* <mailfab/device.cuh>, at sizes small enough for compute-sanitizer. */
#include "tests/local/gpu_rig.cuh"

Suite *test_suite(void) {
  Suite *suite = suite_create("kernels");
  add_kernel_pbm(suite);
  add_kernel_focus(suite);
  add_graphs(suite);
  return suite;
}
