/* Captures a step of the route suite as a CUDA graph, and replays it. */
#include "launch/bench/route.h"

mfab_status_t route_graph_capture(mfab_status_t (*queue)(void *context), void *context, mfab_stream_t stream,
                                  void **graph) {
  auto queued_on = static_cast<cudaStream_t>(stream);
  cudaGraph_t captured = nullptr;
  mfab_status_t status = gpu_check(cudaStreamBeginCapture(queued_on, cudaStreamCaptureModeThreadLocal),
                                   "cudaStreamBeginCapture");
  if (status < 0)
    return status;
  status = queue(context);
  status = first_error(status, gpu_check(cudaStreamEndCapture(queued_on, &captured), "cudaStreamEndCapture"));
  if (status >= 0)
    status = gpu_check(cudaGraphInstantiate(reinterpret_cast<cudaGraphExec_t *>(graph), captured, 0),
                       "cudaGraphInstantiate");
  return captured ? first_error(status, gpu_check(cudaGraphDestroy(captured), "cudaGraphDestroy")) : status;
}

mfab_status_t route_graph_launch(void *graph, mfab_stream_t stream) {
  return gpu_check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), static_cast<cudaStream_t>(stream)),
                   "cudaGraphLaunch");
}

mfab_status_t route_graph_destroy(void *graph) {
  return graph ? gpu_check(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)), "cudaGraphExecDestroy")
               : MFAB_OK;
}
