/* A pass on the GPU: the launches, and the kernels that only apply changes or report counts. */
#include "consensus/score/hearing.cuh"
#include "consensus/score/shortlisting.cuh"

#include <algorithm>

namespace {

__global__ void change_pins(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count) {
  uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    mfab_change_pin(pins, changes[i]);
}

__global__ void change_holds(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count) {
  uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    holds[changes[i].index] = changes[i].hold;
}

__global__ void report_counts(PASS) {
  write_receipt(pass, 0);
}

mfab_status_t launched() {
  return mfab_cuda_check(cudaGetLastError(), "launching a consensus kernel");
}

unsigned blocks_for(uint64_t items, unsigned per_block, unsigned most) {
  return static_cast<unsigned>(std::clamp<uint64_t>((items + per_block - 1) / per_block, 1, most));
}

/* Lets the launch overlap the end of the stream's previous kernel, where the kernel can wait for that. */
template <class... Arguments>
mfab_status_t launch_behind(void (*kernel)(mfab_pass_t, Arguments...), unsigned blocks, unsigned threads,
                            cudaStream_t stream, const mfab_pass_t &pass, Arguments... arguments) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {blocks, threads, 0, stream, &overlap, pass.overlaps_launches ? 1U : 0U};
  return mfab_cuda_check(cudaLaunchKernelEx(&config, kernel, pass, arguments...),
                         "launching a consensus kernel");
}

/* A GPU may run code that was built for an older one, so the code is asked, and not the GPU. */
mfab_status_t prepare(mfab_pass_t *pass) {
  cudaFuncAttributes code = {};
  mfab_status_t status = MFAB_CUDA(cudaFuncGetAttributes, &code, sort_chunks);
  if (status < 0)
    return status;
  pass->overlaps_launches = code.ptxVersion >= 90;
  return mfab_cuda_load(change_pins, change_holds, hear_signals, report_counts, shortlist_small,
                        find_maxima<input::any>, find_maxima<input::plain_map>, limit_producers,
                        gather_survivors<input::any>, gather_survivors<input::plain_map>,
                        count_places<input::any>, count_places<input::plain_map>, write_shortlist);
}

mfab_status_t pin(mfab_pin_t *pins, const mfab_pin_change_t *changes, uint32_t count, mfab_stream_t stream) {
  change_pins<<<blocks_for(count, NARROW_BLOCK, count), NARROW_BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(
      pins, changes, count);
  return launched();
}

mfab_status_t hold(uint32_t *holds, const mfab_hold_change_t *changes, uint32_t count, mfab_stream_t stream) {
  change_holds<<<blocks_for(count, NARROW_BLOCK, count), NARROW_BLOCK, 0,
                 static_cast<cudaStream_t>(stream)>>>(holds, changes, count);
  return launched();
}

mfab_status_t hear(const mfab_pass_t *pass, const mfab_hearing_t *hearing, mfab_stream_t stream) {
  uint64_t wiped_records = hearing->wipes ? mfab_sheet_words(pass) / (4 * MFAB_SIGNAL_SCORES) : 0;
  unsigned blocks =
      blocks_for(std::max(hearing->expected + 1, wiped_records), CLAIM_RECORDS, 4 * pass->multiprocessors);
  hear_signals<<<blocks, NARROW_BLOCK, 0, static_cast<cudaStream_t>(stream)>>>(*pass, *hearing);
  return launched();
}

mfab_status_t report(const mfab_pass_t *pass, mfab_stream_t stream) {
  report_counts<<<1, WARP, 0, static_cast<cudaStream_t>(stream)>>>(*pass);
  return launched();
}

template <input Input>
mfab_status_t shortlist_large(const mfab_pass_t &pass, uint32_t wanted, bool stored, cudaStream_t stream) {
  uint32_t sets = mfab_group_sets(wanted);
  uint32_t strands = mfab_strands(sets * MFAB_GROUPS_PER_SET, pass.field.tiles);
  unsigned most_blocks = pass.multiprocessors;
  find_maxima<Input><<<sets * MFAB_GROUPS_PER_SET / WARP, BLOCK, 0, stream>>>(
      pass, stored ? key_source::stored : key_source::computed);
  mfab_status_t status = launched();
  if (status >= 0)
    status = launch_behind(gather_survivors<Input>, blocks_for(strands, DEPTH * BLOCK, most_blocks), BLOCK,
                           stream, pass, sets, stored);
  if (status < 0)
    return status;
  if (wanted <= BLOCK) {
    uint32_t usual = wanted + wanted / 4 + 2 * SLACK; /* survivors, each of which takes a warp */
    return launch_behind(count_places<Input>, blocks_for(usual, BLOCK / WARP, most_blocks), BLOCK, stream,
                         pass);
  }
  uint32_t likely = std::min(2 * wanted + 2 * BLOCK, pass.field.tiles);
  status = launch_behind(sort_chunks, blocks_for(likely, BLOCK, most_blocks), BLOCK, stream, pass);
  if (status < 0)
    return status;
  return launch_behind(write_shortlist, blocks_for(likely, NARROW_BLOCK, 4 * most_blocks), NARROW_BLOCK,
                       stream, pass);
}

mfab_status_t shortlist(const mfab_pass_t *pass, mfab_stream_t on) {
  cudaStream_t stream = static_cast<cudaStream_t>(on);
  uint32_t tiles = pass->field.tiles;
  uint32_t wanted = std::min(pass->rules.focus, tiles);
  unsigned maxima_blocks = mfab_group_sets(wanted) * MFAB_GROUPS_PER_SET / WARP;
  bool stored = mfab_rules_limit_producers(&pass->rules);
  if (tiles && (stored || !wanted)) /* for the keys, or just for the count of bad scores */
    find_maxima<input::any><<<maxima_blocks, BLOCK, 0, stream>>>(*pass, key_source::computed_and_kept);
  if (!wanted)
    return report(pass, on);
  if (stored)
    limit_producers<<<pass->field.plot_count, BLOCK, 0, stream>>>(*pass);
  if (tiles <= SMALL_FIELD && wanted <= BLOCK) {
    shortlist_small<<<1, BLOCK, 0, stream>>>(*pass, stored);
    return launched();
  }
  if (pass->field.map && !stored)
    return shortlist_large<input::plain_map>(*pass, wanted, stored, stream);
  return shortlist_large<input::any>(*pass, wanted, stored, stream);
}

} // namespace

const mfab_pass_ops_t mfab_pass_ops_cuda = {prepare, pin, hold, hear, shortlist, report};
