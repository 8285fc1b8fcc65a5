/* The gate's call, and its CPU backend. */
#include "fabric/route/gate.h"
#include "fabric/route/router_state.h"

static mfab_status_t read_gate(gate_job_t *job, const mfab_gate_t *given) {
  mfab_gate_t *gate = &job->gate;
  if (mfab_options_read(gate, sizeof *gate, given) < 0)
    return MFAB_ERR_ARGUMENT;
  gate->groups = gate->groups ? gate->groups : 1;
  gate->top_groups = gate->top_groups ? gate->top_groups : gate->groups;
  gate->scale = gate->scale != 0 ? gate->scale : 1;
  job->logit_type = route_type_of(gate->logit_type);
  job->bias_type = gate->bias ? route_type_of(gate->bias_type) : ROUTE_FLOAT32;
  if (gate->experts > MFAB_GATE_MAX_EXPERTS || gate->groups > MFAB_GATE_MAX_GROUPS ||
      gate->top_k > MFAB_ROUTE_MAX_TOP_K)
    return mfab_fail(MFAB_ERR_LIMIT, "a gate has at most %d experts and %d groups, and picks at most %d",
                     MFAB_GATE_MAX_EXPERTS, MFAB_GATE_MAX_GROUPS, MFAB_ROUTE_MAX_TOP_K);
  if (gate->experts % gate->groups != 0 || gate->top_groups > gate->groups)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%u experts cannot make %u equal groups, of which %u are chosen",
                     gate->experts, gate->groups, gate->top_groups);
  uint32_t candidates = gate->experts / gate->groups * gate->top_groups;
  if (gate->top_k == 0 || gate->top_k > candidates)
    return mfab_fail(MFAB_ERR_ARGUMENT, "top_k is %u; it must lie from 1 to the chosen groups' %u experts",
                     gate->top_k, candidates);
  if (job->logit_type == ROUTE_NO_TYPE || job->bias_type == ROUTE_NO_TYPE)
    return mfab_fail(MFAB_ERR_ARGUMENT, "the logits and the bias must be float32, bfloat16 or float16");
  return MFAB_OK;
}

static mfab_status_t choose(mfab_device_t *device, const gate_job_t *job, mfab_stream_t stream) {
  const mfab_gate_t *gate = &job->gate;
  const route_memory_t memory[] = {{"the logits", gate->logits, gate->logit_type.bits / 8, true},
                                   {"the bias", gate->bias, gate->bias_type.bits / 8, false},
                                   {"the ids", gate->ids, sizeof(int32_t), true},
                                   {"the weights", gate->weights, sizeof(float), true},
                                   {0}};
  mfab_status_t status = mfab_route_check_memory(device, memory);
  if (status < 0)
    return status;
#if MAILFAB_HAS_CUDA
  if (mfab_device_is_gpu(device))
    return mfab_gate_cuda(job, stream);
#endif
  (void)stream;
  float scratch[MFAB_GATE_MAX_EXPERTS + MFAB_GATE_MAX_GROUPS + MFAB_ROUTE_MAX_TOP_K] = {0};
  for (size_t row = 0; row < gate->count; row++)
    gate_row(job, row, scratch);
  return MFAB_OK;
}

mfab_status_t mfab_route_gate(mfab_device_t *device, const mfab_gate_t *gate, mfab_stream_t stream) {
  gate_job_t job;
  mfab_scope_t scope;
  if (!device || !gate)
    return mfab_fail_null(__func__, device ? "the gate" : "the device");
  mfab_status_t status = read_gate(&job, gate);
  if (status < 0 || job.gate.count == 0)
    return status;
  status = mfab_device_enter(device, &scope);
  return status < 0 ? status : mfab_device_leave(device, &scope, choose(device, &job, stream));
}
