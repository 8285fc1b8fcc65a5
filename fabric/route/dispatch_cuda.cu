/* Launches the kernels of a dispatch: the send, the meeting and the grouping. */
#include "fabric/route/grouping.cuh"
#include "fabric/route/pieces.cuh"
#include "fabric/route/send.cuh"

namespace mfab_route {
namespace {

__global__ void meeting(const __grid_constant__ route_job_t job) {
  mfab_await_previous_kernel();
  meet(job);
}

/* By whether the rows are cast, and whether they are aligned. */
const kernel_t SEND_KERNELS[2][2] = {{send<piece_t<uint8_t>>, send<piece_t<uint4>>},
                                     {send<cast_piece_t<false>>, send<cast_piece_t<true>>}};
const kernel_t STREAMING_SEND = send<piece_t<uint4, true>>;
const kernel_t GROUP_KERNELS[2] = {group<piece_t<uint8_t>>, group<piece_t<uint4>>};

mfab_status_t launch_send(const route_job_t *job, mfab_stream_t stream) {
  const mfab_rows_t &rows = job->rows;
  uint64_t bytes = uint64_t{rows.count} * rows.row_bytes;
  bool aligned = are_aligned(rows.data, rows.pitch, job->row_bytes);
  kernel_t kernel = aligned && !rows.to_fp8 && bytes >= STREAMING_BYTES ? STREAMING_SEND
                                                                        : SEND_KERNELS[rows.to_fp8][aligned];
  uint32_t blocks = bytes <= ONE_BLOCK_BYTES ? 1 : std::min(rows.count, 2 * job->multiprocessors);
  mfab_status_t status = launch(kernel, blocks, THREADS, job, stream);
  return status < 0 || blocks == 1 ? status : launch_meeting(job, stream);
}

mfab_status_t launch_groups(const route_job_t *job, mfab_stream_t stream) {
  uint32_t blocks = std::min(job->ranks * job->max_rows, 2 * job->multiprocessors);
  return launch(GROUP_KERNELS[are_aligned(job->groups.rows, job->row_bytes)], blocks, THREADS, job, stream);
}

/* Awaiting the previous kernel needs code for sm_90 or later, and capturing that needs CUDA 12.3. */
mfab_status_t load(bool *starts_early) {
  cudaFuncAttributes attributes = {};
  int driver = 0;
  mfab_status_t status =
      mfab_cuda_load(SEND_KERNELS[0][0], SEND_KERNELS[0][1], SEND_KERNELS[1][0], SEND_KERNELS[1][1],
                     STREAMING_SEND, GROUP_KERNELS[0], GROUP_KERNELS[1]);
  if (status >= 0)
    status = MFAB_CUDA(cudaFuncGetAttributes, &attributes, meeting);
  if (status >= 0)
    status = MFAB_CUDA(cudaDriverGetVersion, &driver);
  *starts_early = attributes.ptxVersion >= 90 && std::min(driver, CUDART_VERSION) >= 12030;
  return status < 0 ? status : load_combine();
}

mfab_status_t finish() {
  return mfab_cuda_check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

} // namespace

mfab_status_t launch_meeting(const route_job_t *job, mfab_stream_t stream) {
  return launch(meeting, 1, MFAB_ROUTE_MAX_RANKS, job, stream);
}

} // namespace mfab_route

const route_steps_t mfab_route_cuda = {mfab_route::launch_send,   mfab_route::launch_meeting,
                                       mfab_route::launch_groups, mfab_route::launch_answers,
                                       mfab_route::launch_sums,   mfab_route::load,
                                       mfab_route::finish};
