/* Each file of tests adds its case to a suite. */
#ifndef MFAB_TESTS_LOCAL_CASES_H
#define MFAB_TESTS_LOCAL_CASES_H

#include "tests/local/ftm_rig.h"

void add_pbm_subscriptions(Suite *suite);
void add_pbm_buffers(Suite *suite);
void add_pbm_model(Suite *suite);
void add_pbm_bad_input(Suite *suite);

void add_ftm_policies(Suite *suite);
void add_ftm_order(Suite *suite);
void add_ftm_pools(Suite *suite);
void add_ftm_model(Suite *suite);
void add_ftm_bad_input(Suite *suite);
void add_ftm_matching(Suite *suite);
void add_ftm_bundles(Suite *suite);

#endif
