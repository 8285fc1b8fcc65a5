#include "names.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const char digits[] = "0123456789";

static bool exists(const char *path) {
  struct stat facts;
  return lstat(path, &facts) == 0;
}

static void percent_decode(const char *from, char *to) {
  for (; *from; from++, to++) {
    *to = *from;
    if (*from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2])) {
      *to = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
      from += 2;
    }
  }
  *to = '\0';
}

const char *name_as_path(const char *name, char room[PATH_MAX]) {
  if (strncmp(name, "file:", strlen("file:")) != 0 || exists(name))
    return name;
  const char *path = name + strlen("file:");
  if (strncmp(path, "//localhost/", strlen("//localhost/")) == 0)
    path += strlen("//localhost");
  if (exists(path) || strlen(path) >= PATH_MAX)
    return path;
  percent_decode(path, room); /* as a file manager writes a URL */
  return exists(room) ? room : path;
}

/* Copies the folder of `path`, and returns its last part. */
static const char *split(const char *path, char folder[PATH_MAX]) {
  const char *slash = strrchr(path, '/');
  (void)snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - path) + 1 : 2, slash ? path : "./");
  return slash ? slash + 1 : path;
}

/* A pattern has one %d or %0Nd, and %% for a percent sign. */
static bool parse_pattern(const char *pattern, sequence_t *sequence) {
  if (strlen(pattern) > NAME_MAX)
    return false;
  char *to = sequence->prefix;
  for (const char *at = pattern; *at; at++) {
    const char *letter = at + 1 + strspn(at + 1, digits);
    if (*at == '%' && *letter == 'd' && !sequence->has_pattern) {
      sequence->has_pattern = true;
      sequence->least_digits = strtoul(at + 1, NULL, 10);
      to = sequence->suffix;
      at = letter;
    } else {
      *to++ = *at;
      at += at[0] == '%' && at[1] == '%';
    }
  }
  return sequence->has_pattern;
}

bool sequence_parse(const char *path, sequence_t *sequence) {
  struct stat facts;
  *sequence = (sequence_t){0};
  if (stat(path, &facts) != 0)
    return parse_pattern(split(path, sequence->folder), sequence);
  return S_ISDIR(facts.st_mode) && snprintf(sequence->folder, PATH_MAX, "%s/", path) < PATH_MAX;
}

static bool names_a_picture(const char *file_name) {
  static const char *const endings[] = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff",
                                        ".pgm", ".ppm",  ".pnm", ".tga", ".webp"};
  const char *ending = strrchr(file_name, '.');
  for (size_t i = 0; ending && i < sizeof endings / sizeof *endings; i++)
    if (strcasecmp(ending, endings[i]) == 0)
      return *file_name != '.';
  return false;
}

bool sequence_takes(const sequence_t *sequence, const char *file_name) {
  if (!sequence->has_pattern)
    return names_a_picture(file_name);
  size_t length = strlen(file_name);
  size_t before = strlen(sequence->prefix);
  size_t after = strlen(sequence->suffix);
  if (length <= before + after || strncmp(file_name, sequence->prefix, before) != 0 ||
      strcmp(file_name + length - after, sequence->suffix) != 0)
    return false;
  size_t count = length - before - after;
  bool fits = count == sequence->least_digits ||
              (count > sequence->least_digits && (count == 1 || file_name[before] != '0'));
  return fits && strspn(file_name + before, digits) >= count;
}

mfab_status_t sequence_list(const sequence_t *sequence, paths_t *list) {
  struct dirent **entries = NULL;
  *list = (paths_t){0};
  int count = scandir(sequence->folder, &entries, NULL, versionsort);
  if (count < 0)
    return mfab_fail(MFAB_ERR_ARGUMENT, "cannot open its folder: %s", strerror(errno));
  list->paths = calloc((size_t)count + 1, sizeof *list->paths);
  bool whole = list->paths != NULL;
  for (int i = 0; i < count; i++) {
    if (whole && sequence_takes(sequence, entries[i]->d_name)) {
      whole = asprintf(&list->paths[list->count], "%s%s", sequence->folder, entries[i]->d_name) >= 0;
      list->count += whole;
    }
    free(entries[i]);
  }
  free(entries);
  return whole ? MFAB_OK : mfab_fail(MFAB_ERR_MEMORY, "out of memory for the list of its pictures");
}

void paths_free(paths_t *list) {
  for (size_t i = 0; i < list->count; i++)
    free(list->paths[i]);
  free(list->paths);
  *list = (paths_t){0};
}
