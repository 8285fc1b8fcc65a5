/* Keeps a URL's passwords out of messages. */
#ifndef MFAB_VIDEO_SECRET_H
#define MFAB_VIDEO_SECRET_H

#include <stdbool.h>

bool name_is_url(const char *name);

/* A copy of `name` on one line, with *** for each password or token of a URL. NULL without memory. */
char *name_for_display(const char *name);

/* A copy of a message, with each URL in it as name_for_display gives it. NULL without memory. */
char *message_for_display(const char *message);

/* Stars out, in place, every piece of `name`'s secrets that `text` quotes. */
void hide_secrets(char *text, const char *name);

#endif
