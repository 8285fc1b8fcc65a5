#include <mailfab/link.h>

const char *mfab_copy_reason_name(mfab_copy_reason_t reason) {
  static const char *const names[] = {[MFAB_COPY_LINK] = "link",
                                      [MFAB_COPY_ASKED] = "asked",
                                      [MFAB_COPY_UNREGISTERED] = "unregistered",
                                      [MFAB_COPY_NO_OWNER] = "no_owner",
                                      [MFAB_COPY_FORWARDED] = "forwarded",
                                      [MFAB_COPY_UNSHAREABLE] = "unshareable",
                                      [MFAB_COPY_UNMAPPED] = "unmapped",
                                      [MFAB_COPY_CACHE_FULL] = "cache_full",
                                      [MFAB_COPY_STRIDED] = "strided"};
  _Static_assert(sizeof names / sizeof *names <= MFAB_MAX_COPY_REASONS, "the counts have a place for each");
  return (unsigned)reason < sizeof names / sizeof *names ? names[reason] : NULL;
}
