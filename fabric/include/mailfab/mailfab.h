/* mailfab: mailboxes for GPUs, the fabric that joins them, and rounds of consensus. */
#ifndef MAILFAB_MAILFAB_H
#define MAILFAB_MAILFAB_H

#include <mailfab/fabric.h>
#include <mailfab/group.h>
#include <mailfab/members.h>
#include <mailfab/message.h>
#include <mailfab/rounds.h>
#include <mailfab/route.h>
#include <mailfab/settings.h>
#include <mailfab/telemetry.h>
#include <mailfab/tiles.h>
#include <mailfab/watch.h>

#endif
