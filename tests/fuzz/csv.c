/* The input is a truth file. */
#include "launch/site/truth/truth.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

mfab_status_t fuzz_one(const uint8_t *data, size_t bytes) {
  truth_t truth = {0};
  mfab_status_t status = truth_parse("boxes.csv", data, bytes, &truth);
  fuzz_require(status >= 0 || (status == MFAB_ERR_ARGUMENT && strstr(mfab_last_error(), "boxes.csv, line ")));
  fuzz_require(truth.count <= truth.capacity);
  for (size_t i = 0; i < truth.count; i++)
    fuzz_require(isfinite(truth.boxes[i].centre_x) && isfinite(truth.boxes[i].centre_y));
  truth_free(&truth);
  return status;
}

void fuzz_start(void) {
  fuzz_seed_text("frame,x,y,w,h\n0,1,2,3,4\n1,-5.5,6e1,7,8\nframe,x,y,w,h\n");
  fuzz_seed_text("\xef\xbb\xbfTitle\r\n\r\nSource;Frame;Left;Top;Width;Height;note\r\n"
                 "1;2;3,5;\xc2\xa0"
                 "4;5;6;\"a;\"\"b\"\r\n# remark\r\n");
  fuzz_seed_text("1,1,10,20,30,40,1,1,0.5\n2,1,10,20,30,40,0,1,1\n");
  fuzz_seed_text("frame,x,y,w,h,note\n0,1,2,3,4,5\" nail\n1,1,2,3,4,\"big\" man\n2,1,2,3,\"4\"");
  const char wide[] = "frame\tx\ty\tw\th\n0\t1\t2\t3\t4\n";
  uint8_t utf16[2 * sizeof wide] = {0xff, 0xfe};
  for (size_t i = 0; wide[i]; i++)
    utf16[2 + 2 * i] = (uint8_t)wide[i];
  fuzz_seed(utf16, sizeof utf16);
}
