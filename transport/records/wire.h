/* The body of a channel's messages. A change here changes MFAB_WIRE_VERSION. */
#ifndef MFAB_TRANSPORT_RECORDS_WIRE_H
#define MFAB_TRANSPORT_RECORDS_WIRE_H

#include "transport/links/arena.h"

/* MFAB_MESSAGE_RECORDS and MFAB_MESSAGE_SIGNALS. */
typedef struct mfab_wire_records {
  mfab_range_t
      parcel; /* a new one, unless it is empty. On a mapped link it is in the inbox, and has no offset */
  uint64_t answered; /* the receiver's oldest parcels that have been emptied: its credit */
} mfab_wire_records_t;

#endif
