#include "launch/site/outputs/paths.h"

#include "launch/first_error.h"
#include "launch/path.h"
#include "launch/site/outputs/video_format.h"
#include "launch/site/sources/reads.h"
#include "launch/site/sources/secret.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OVERLAY_CLAIM = offsetof(output_paths_t, overlay) / sizeof(const char *), MARKED_BYTES = 1 << 14 };

static bool is_input(const char *path, inputs_t inputs) {
  for (size_t i = 0; i < inputs.count; i++)
    if (source_will_read(inputs.names[i], path))
      return true;
  return false;
}

/* An overlay called a.m3u8 also writes a0.ts, a1.ts and so on. */
static bool has_input_as_segment(const char *path, inputs_t inputs) {
  if (strcasecmp(path_extension(path), ".m3u8") != 0)
    return false;
  const char *stem = basename(path);
  size_t stem_length = (size_t)(path_extension(path) - stem);
  char *folder = path_folder(path);
  DIR *listing = folder ? opendir(folder) : NULL;
  bool found = false;
  for (const struct dirent *entry = listing ? readdir(listing) : NULL; entry && !found;
       entry = readdir(listing)) {
    if (strncmp(entry->d_name, stem, stem_length) != 0 ||
        fnmatch("[0-9]*.ts", entry->d_name + stem_length, 0) != 0)
      continue;
    char segment[PATH_MAX + NAME_MAX + 1];
    (void)snprintf(segment, sizeof segment, "%s/%s", folder, entry->d_name);
    found = is_input(segment, inputs);
  }
  if (listing)
    (void)closedir(listing); /* it was only read */
  free(folder);
  return found;
}

static mfab_status_t check(claims_t *claims, destination_t *output, inputs_t inputs) {
  if (name_is_url(output->path))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s takes a file, and not a URL", output->option);
  mfab_status_t status = destination_examine(output);
  if (status < 0)
    return status;
  bool is_standard = strcmp(output->path, "-") == 0;
  bool clashes = is_input(is_standard ? "/dev/stdout" : output->path, inputs) &&
                 !(output->exists && S_ISSOCK(output->facts.st_mode)); /* a socket goes both ways */
  clashes |= has_input_as_segment(output->path, inputs);
  for (const destination_t *other = claims->each; other < output; other++)
    clashes |= other->path && destinations_clash(output, other);
  if (!clashes)
    return MFAB_OK;
  return mfab_fail(MFAB_ERR_ARGUMENT,
                   "%s is an input or another output of this run; name another file for %s",
                   is_standard ? "standard output" : output->path, output->option);
}

mfab_status_t paths_check(const output_paths_t *paths, inputs_t inputs, claims_t *claims) {
  *claims = (claims_t){{{"--decisions", paths->decisions, .holds_text = true},
                        {"--summary", paths->summary, .holds_text = true},
                        {"--metrics", paths->metrics, .holds_text = true, .needs_rename = true},
                        {"--report", paths->report, .holds_text = true},
                        {"--overlay", paths->overlay, .holds_text = false},
                        {"--detections", paths->detections, .holds_text = true}}};
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0; status >= 0 && i < OUTPUT_KINDS; i++)
    if (claims->each[i].path)
      status = check(claims, &claims->each[i], inputs);
  return status;
}

mfab_status_t paths_claim(const output_paths_t *paths, inputs_t inputs, claims_t *claims) {
  mfab_status_t status = paths_check(paths, inputs, claims);
  for (size_t i = 0; status >= 0 && i < OUTPUT_KINDS; i++)
    if (claims->each[i].path)
      status = destination_claim(&claims->each[i]);
  return status;
}

static bool may_be_footage(const char *path) {
  char start[MARKED_BYTES];
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return errno != ENOENT;
  ssize_t length = read(descriptor, start, sizeof start);
  (void)close(descriptor); /* it was only read */
  return length < 0 || (length > 0 && !memmem(start, (size_t)length, OVERLAY_MARK, strlen(OVERLAY_MARK)));
}

mfab_status_t paths_spare_footage(claims_t *claims, char **backup) {
  destination_t *overlay = &claims->each[OVERLAY_CLAIM];
  char *name = NULL;
  *backup = NULL;
  if (!overlay->resolved || !may_be_footage(overlay->resolved))
    return MFAB_OK;
  if (asprintf(&name, "%s.bak", overlay->resolved) < 0)
    return out_of_host_memory();
  /* A file that cannot be renamed, such as one that is mounted into a container, was meant for the overlay.
   */
  if (faccessat(AT_FDCWD, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || rename(overlay->resolved, name) != 0) {
    free(name);
    return MFAB_OK;
  }
  *backup = name;
  if (overlay->file_lock.is_open)
    (void)close(overlay->file_lock.descriptor); /* nothing was written; the new file is claimed in its turn */
  overlay->file_lock.is_open = false;
  return MFAB_OK;
}

void paths_claim_new_files(claims_t *claims) {
  for (size_t i = 0; i < OUTPUT_KINDS; i++)
    destination_claim_new_file(&claims->each[i]);
}

void paths_release(claims_t *claims) {
  for (size_t i = 0; i < OUTPUT_KINDS; i++)
    destination_release(&claims->each[i]);
}
