#include "reads.h"

#include "launch/path.h"
#include "names.h"
#include "playlist.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_NAME_BYTES = 2 * PATH_MAX };

typedef struct search {
  bool exists;
  struct stat facts;
  char *resolved;    /* NULL if the file's folder is missing */
  paths_t playlists; /* all that were found, each once, so that a cycle ends */
} search_t;

/* A terminal may be both read and written. */
static bool is_same_file(const search_t *search, const struct stat *facts) {
  return search->exists && !S_ISCHR(facts->st_mode) && facts->st_dev == search->facts.st_dev &&
         facts->st_ino == search->facts.st_ino;
}

static bool leads_there(const search_t *search, const char *path) {
  struct stat facts;
  if (stat(path, &facts) == 0)
    return is_same_file(search, &facts);
  char *resolved = search->resolved ? path_resolve(path) : NULL;
  bool is_same = resolved && strcmp(resolved, search->resolved) == 0;
  free(resolved);
  return is_same;
}

static bool sequence_reads(const search_t *search, const sequence_t *sequence) {
  const char *slash = search->resolved ? strrchr(search->resolved, '/') : NULL;
  char path[MOST_NAME_BYTES];
  if (slash && sequence_takes(sequence, slash + 1)) {
    (void)snprintf(path, sizeof path, "%s%s", sequence->folder, slash + 1);
    if (leads_there(search, path))
      return true;
  }
  paths_t pictures;
  bool found = false;
  (void)sequence_list(sequence, &pictures); /* what cannot be listed cannot be played */
  for (size_t i = 0; !found && i < pictures.count; i++)
    found = leads_there(search, pictures.paths[i]);
  paths_free(&pictures);
  return found;
}

/* Opens `path` if the file is a playlist. */
static FILE *open_playlist(const char *path, playlist_kind_t *kind) {
  struct stat facts;
  FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "re") : NULL;
  if (!file)
    return NULL;
  char start[16];
  *kind = playlist_kind(start, fread(start, 1, sizeof start, file));
  if (*kind != PLAYLIST_NONE && fseek(file, 0, SEEK_SET) == 0)
    return file;
  (void)fclose(file); /* nothing was written */
  return NULL;
}

/* A playlist's names count from the folder that names the list, so a link to a list is another list. */
static void note_playlist(search_t *search, const char *path) {
  playlist_kind_t kind = PLAYLIST_NONE;
  FILE *file = open_playlist(path, &kind);
  if (!file)
    return;
  (void)fclose(file); /* nothing was written */
  char *folder = path_folder(path);
  char *name = NULL;
  bool is_named = folder && asprintf(&name, "%s/%s", folder, basename(path)) >= 0;
  free(folder);
  if (!is_named)
    return;
  paths_t *lists = &search->playlists;
  bool known = false;
  for (size_t i = 0; i < lists->count; i++)
    known |= strcmp(lists->paths[i], name) == 0;
  char **longer = known ? NULL : realloc(lists->paths, (lists->count + 1) * sizeof *longer);
  if (!longer) {
    free(name);
    return;
  }
  lists->paths = longer;
  lists->paths[lists->count++] = name;
}

static bool path_reads(search_t *search, const char *name) {
  char room[PATH_MAX];
  const char *path = name_as_path(name, room);
  sequence_t sequence;
  if (leads_there(search, path))
    return true;
  if (sequence_parse(path, &sequence))
    return sequence_reads(search, &sequence);
  note_playlist(search, path);
  return false;
}

/* Some of FFmpeg's protocols wrap the names of files, as in concat:///a.ts|/b.ts or cache:///a.ts. */
static bool name_reads(search_t *search, const char *name) {
  static const char *const wrappers[] = {"concat:", "cache:", "async:", "crypto:", "crypto+", "hls+"};
  if (path_reads(search, name))
    return true;
  for (size_t i = 0; i < sizeof wrappers / sizeof *wrappers; i++) {
    if (strncmp(name, wrappers[i], strlen(wrappers[i])) != 0)
      continue;
    char parts[MOST_NAME_BYTES];
    char *rest = parts;
    (void)snprintf(parts, sizeof parts, "%s", name + strlen(wrappers[i]));
    while (rest)
      if (path_reads(search, strsep(&rest, "|")))
        return true;
  }
  return false;
}

static bool playlist_reads(search_t *search, const char *path) {
  playlist_kind_t kind = PLAYLIST_NONE;
  FILE *file = open_playlist(path, &kind);
  if (!file)
    return false;
  int folder_length = (int)(strrchr(path, '/') - path);
  bool found = false;
  char line[MOST_NAME_BYTES];
  while (!found && fgets(line, sizeof line, file)) {
    const char *entry = playlist_entry(kind, line);
    if (!entry)
      continue;
    bool is_absolute = *entry == '/' || strncmp(entry, "file:", strlen("file:")) == 0;
    char beside[MOST_NAME_BYTES];
    (void)snprintf(beside, sizeof beside, "%.*s/%s", folder_length, path, entry);
    found = path_reads(search, is_absolute ? entry : beside);
  }
  (void)fclose(file); /* nothing was written */
  return found;
}

bool source_will_read(const char *name, const char *path) {
  if (!name)
    return false;
  search_t search = {0};
  search.exists = stat(path, &search.facts) == 0;
  if (strcmp(name, "-") == 0) {
    struct stat facts;
    return fstat(STDIN_FILENO, &facts) == 0 && is_same_file(&search, &facts);
  }
  search.resolved = path_resolve(path);
  bool found = name_reads(&search, name);
  for (size_t i = 0; !found && i < search.playlists.count; i++)
    found = playlist_reads(&search, search.playlists.paths[i]);
  free(search.resolved);
  paths_free(&search.playlists);
  return found;
}
