#include "transport/topology/rates.h"

#include <mailfab/detail/atomics.h>

/* A copy reads each byte and writes it. */
void mfab_rate_memory(mfab_link_info_t *link, const mfab_rank_facts_t *facts) {
  link->medium = "GPU memory";
  link->peak_bytes_per_s = (double)facts->memory_bytes_per_s / 2;
}

/* The generation follows from the architecture. NVML's own number for it has changed between drivers. */
void mfab_rate_nvlink(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b,
                      uint32_t nvlinks) {
  static const struct {
    uint8_t compute_capability;
    uint8_t generation;
    double bytes_per_s;
  } kinds[] = {{60, 1, 20e9},      {70, 2, 25e9}, {75, 2, 25e9},  {80, 3, 25e9},
               {86, 3, 14.0625e9}, {90, 4, 25e9}, {100, 5, 50e9}, {103, 5, 50e9}};
  link->medium = "NVLink";
  link->lanes = nvlinks;
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    if (kinds[i].compute_capability != mfab_min(a->compute_capability, b->compute_capability))
      continue;
    link->generation = kinds[i].generation;
    link->peak_bytes_per_s = kinds[i].bytes_per_s * nvlinks;
  }
}

static double pcie_bytes_per_s(const mfab_rank_facts_t *facts) {
  static const double of_a_lane[] = {0,       0.25e9,  0.5e9,  0.985e9,
                                     1.969e9, 3.938e9, 7.563e9}; /* by generation */
  return facts->pcie_generation < sizeof of_a_lane / sizeof *of_a_lane
             ? of_a_lane[facts->pcie_generation] * facts->pcie_width
             : 0;
}

void mfab_rate_pcie(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  const mfab_rank_facts_t *slower = pcie_bytes_per_s(a) < pcie_bytes_per_s(b) ? a : b;
  link->medium = "PCIe";
  link->generation = slower->pcie_generation;
  link->lanes = slower->pcie_width;
  link->peak_bytes_per_s = pcie_bytes_per_s(slower);
}

void mfab_rate_network(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b) {
  link->medium = "network";
  link->peak_bytes_per_s = (double)mfab_min(a->network_bytes_per_s, b->network_bytes_per_s);
}
