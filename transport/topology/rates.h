/* The nominal rate of what lies under a link. Each call fills the link's medium, generation, lanes and peak
 * rate, and leaves 0 for what the facts do not tell. */
#ifndef MFAB_TRANSPORT_RATES_H
#define MFAB_TRANSPORT_RATES_H

#include "transport/topology/topology.h"

void mfab_rate_memory(mfab_link_info_t *link, const mfab_rank_facts_t *facts);
void mfab_rate_nvlink(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b,
                      uint32_t nvlinks);
void mfab_rate_pcie(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b);
void mfab_rate_network(mfab_link_info_t *link, const mfab_rank_facts_t *a, const mfab_rank_facts_t *b);

#endif
