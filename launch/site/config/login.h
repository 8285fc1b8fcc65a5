/* Puts a user's name and a password into a camera's URL, whatever characters they hold. */
#ifndef MAILFAB_CONFIG_LOGIN_H
#define MAILFAB_CONFIG_LOGIN_H

#include <mailfab/status.h>

#include <stdio.h>

/* Percent-encodes. The stream's close tells of an error. */
void login_encode(FILE *to, const char *text);

/* Either of the two may be NULL. The caller frees `*joined`. */
mfab_status_t login_join(const char *url, const char *user, const char *password, char **joined);

#endif
