/* The suite that every link passes. It runs on a roomy fabric, and on one whose mailboxes hold two. */
#ifndef MFAB_TESTS_TRANSPORT_CONFORMANCE_H
#define MFAB_TESTS_TRANSPORT_CONFORMANCE_H

#include "tests/transport/job.h"

extern mfab_fabric_options_t conformance_options;
extern mfab_subscription_t *conformance_inbox;

void add_record_tests(TCase *roomy, TCase *tight);
/* The last test of each case closes its fabric. */
void add_tensor_tests(TCase *roomy, TCase *tight);

#endif
