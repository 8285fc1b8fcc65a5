/* The value of --listen, a Host header and a token. Nothing is resolved, and no socket is opened. */
#include "launch/site/http/guard.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static guard_t guard;

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  char *text = strndup((const char *)data, bytes);
  endpoint_t endpoint;
  fuzz_require(text);
  fuzz_require(guard_knows_token(&guard, text) == (strcmp(text, "sesame") == 0));
  if (guard_knows_host(&guard, text))
    fuzz_require(!strpbrk(text, "@/ ,\r\n"));
  mfab_status_t status = address_read(text, &endpoint);
  fuzz_require(status < 0 || (*endpoint.host && endpoint.port >= 0 && endpoint.port <= UINT16_MAX));
  free(text);
  return status;
}

void fuzz_start(void) {
  fuzz_require(guard_prepare(&guard, &(address_t){0}, "sesame", "wall.test, other.test:443") == MFAB_OK);
  fuzz_seed_text("8420");
  fuzz_seed_text("wall.test:80");
  fuzz_seed_text("127.0.0.1:8420");
  fuzz_seed_text("[::1]:65535");
}
