/* Preloaded, this makes a decoder on the GPU fail at its packet FAIL_AT_PACKET: as the driver does, or with
 * FAIL_FOR_MEMORY as a full GPU does. */
#include <libavcodec/avcodec.h>

#include <dlfcn.h>
#include <stdlib.h>

__attribute__((visibility("default"))) int avcodec_send_packet(AVCodecContext *avctx, const AVPacket *avpkt) {
  static _Thread_local long packets;
  const char *fatal = getenv("FAIL_AT_PACKET");
  if (avctx->hw_device_ctx && fatal && packets++ == strtol(fatal, NULL, 10))
    return getenv("FAIL_FOR_MEMORY") ? AVERROR(ENOMEM) : AVERROR_EXTERNAL;
  int (*real)(AVCodecContext *, const AVPacket *) = NULL;
  *(void **)&real = dlsym(RTLD_NEXT, "avcodec_send_packet");
  return real ? real(avctx, avpkt) : AVERROR_BUG;
}
