#include "h264.h"

enum { SPS_TYPE = 7, SPS_START_BYTES = 6, RECORD_SPS_AT = 8, SEARCHED_BYTES = 256, MOST_ID_ZEROS = 5 };

/* A sequence parameter set starts with its type, profile, flags and level. In the high profiles, its id and
 * chroma_format_idc follow as Exp-Golomb codes, in which a lone 1 is zero. */
static bool declares_no_chroma(const uint8_t *unit) {
  bool is_high = unit[1] == 100 || unit[1] == 110 || unit[1] == 122 || unit[1] == 244;
  if ((unit[0] & 31) != SPS_TYPE || !is_high)
    return false;
  unsigned bits = (unsigned)unit[4] << 8 | unit[5];
  for (int zeros = 0; zeros <= MOST_ID_ZEROS; zeros++)
    if (bits >> (15 - zeros) & 1)
      return bits >> (14 - 2 * zeros) & 1;
  return false;
}

bool h264_is_record(const uint8_t *bytes, size_t count) {
  return count >= RECORD_SPS_AT + SPS_START_BYTES && bytes[0] == 1;
}

bool h264_is_monochrome(const uint8_t *bytes, size_t count) {
  if (h264_is_record(bytes, count))
    return declares_no_chroma(bytes + RECORD_SPS_AT);
  for (size_t at = 3; at < SEARCHED_BYTES && at + SPS_START_BYTES <= count; at++)
    if (bytes[at - 3] == 0 && bytes[at - 2] == 0 && bytes[at - 1] == 1 && declares_no_chroma(bytes + at))
      return true;
  return false;
}
