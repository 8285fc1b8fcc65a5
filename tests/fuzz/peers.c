/* The input is a list of peers. */
#include "tests/fuzz/fuzz.h"
#include "transport/group/zmq/addresses.h"

#include <stdlib.h>
#include <string.h>

/* An address reads back from its own text, and never names a Unix socket. */
static void check_address(const mfab_address_t *address) {
  char text[MFAB_ADDRESS_TEXT_BYTES];
  mfab_address_t *again = NULL;
  int count = 0;
  fuzz_require(address->port > 0 && *address->host && *address->host != '@');
  if (!strchr(address->host, '%') || strchr(address->host, ':')) {
    fuzz_require(mfab_addresses_parse(mfab_address_text(address, text), &again, &count) == MFAB_OK);
    fuzz_require(count == 1 && again->port == address->port && strcmp(again->host, address->host) == 0);
  }
  free(again);
}

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  char *list = strndup((const char *)data, bytes);
  mfab_address_t *addresses = NULL;
  int count = 0;
  fuzz_require(list);
  mfab_status_t status = mfab_addresses_parse(list, &addresses, &count);
  for (int rank = 0; status >= 0 && rank < count; rank++)
    check_address(&addresses[rank]);
  free(addresses);
  free(list);
  return status;
}

void fuzz_start(void) {
  fuzz_seed_text("gate-1.example:7000, 10.0.0.2:65535,\r\n[fe80::1%eth0]:1");
}
