/* Says why a URL did not open, in the server's terms where a server refused. */
#ifndef MFAB_VIDEO_REFUSAL_H
#define MFAB_VIDEO_REFUSAL_H

#include <mailfab/status.h>

/* Parts of its errors. The protocol and the status follow the first. */
#define REFUSAL_START "the server refused with "
#define REFUSAL_ADVICE_START "; you may need to "

/* `reply` is the HTTP or RTSP status, or 0; `error` is libavformat's; `complaint` is fit to show. */
mfab_status_t refusal_explain(const char *url, int reply, int error, const char *complaint);
/* MFAB_OK unless the URL is one that must not be tried, since its host is in doubt. */
mfab_status_t refusal_check_login(const char *url);

#endif
