/* Your own kernel pushes records, and the host pops them:  nvcc -std=c++17 kernel.cu -lmailfab */
#include <mailfab/device.cuh>

#include <cstdio>
#include <cstdlib>

__global__ void report_multiples(mfab_pbm_view_t view, int of) {
  mfab::producer out(view);
  int number = blockIdx.x * blockDim.x + threadIdx.x;
  if (number % of == 0) /* divergent code is fine */
    out.try_push(&number, sizeof number);
}

static void check(mfab_status_t status) {
  if (status < 0) {
    std::fprintf(stderr, "%s\n", mfab_last_error());
    std::exit(1);
  }
}

int main() {
  mfab_device_options_t options = {sizeof options, MFAB_BACKEND_CUDA};
  mfab_device_t *device;
  mfab_pbm_t *pbm;
  mfab_subscription_t *reader;
  mfab_pbm_view_t view;
  check(mfab_device_open(&options, &device));
  check(mfab_pbm_create(device, nullptr, &pbm));
  check(mfab_pbm_subscribe(pbm, MFAB_DELIVERY_RELIABLE, &reader, nullptr));
  check(mfab_pbm_attach(pbm, MFAB_RING_LAYOUT, &view));

  report_multiples<<<4, 250>>>(view, 7);
  if (cudaError_t error = cudaGetLastError())
    check(mfab_fail(MFAB_ERR_CUDA, "%s", cudaGetErrorString(error)));

  alignas(16) static int records[1000][32];
  uint64_t popped;
  int sum = 0;
  check(mfab_pbm_try_pop_bulk(reader, records, 1000, &popped, nullptr));
  for (uint64_t i = 0; i < popped; i++)
    sum += records[i][0];
  std::printf("%d records, with a sum of %d\n", int(popped), sum);

  check(mfab_pbm_destroy(pbm));
  check(mfab_device_close(device));
}
