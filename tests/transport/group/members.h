/* Jobs whose ranks are the test's process and its children, with no launcher. */
#ifndef MFAB_TESTS_TRANSPORT_MEMBERS_H
#define MFAB_TESTS_TRANSPORT_MEMBERS_H

#include "tests/support/harness.h"

#include <mailfab/mailfab.h>

#include <sys/types.h>

enum { PATIENCE_S = 60, FIRST_PORT = 17000 };

/* A child's assertion. Check's own would go on with the suite in the child. */
#define REQUIRE(holds) member_require(holds, #holds, __LINE__)
void member_require(bool holds, const char *text, int line);

/* As this process last opened a fabric. */
extern int member_rank;

/* A loopback address that only this test uses. */
const char *member_host(void);
/* Each call gives the options of another job. The texts last until the next. */
mfab_group_options_t members_by_name(int ranks);
mfab_group_options_t members_by_peers(int ranks);

mfab_status_t member_open(mfab_group_options_t group, int rank, double timeout_s, mfab_fabric_t **fabric);
/* Collective. Whether each member's tensor reaches the next, and the gather has every member's rank. */
bool members_exchange(mfab_fabric_t *fabric);
/* Makes progress until the rank is lost, or an error. */
mfab_status_t member_await_loss(mfab_fabric_t *fabric, int rank);

typedef void member_body_t(mfab_group_options_t group, int rank);
pid_t member_start(member_body_t *body, mfab_group_options_t group, int rank);
/* A body that opens, exchanges and closes. */
void member_take_part(mfab_group_options_t group, int rank);
/* The child's exit status, or minus its signal. */
int member_end(pid_t child);

#endif
