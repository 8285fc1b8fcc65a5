#include "launch/site/outputs/paths.h"

#include "launch/path.h"
#include "launch/site/sources/reads.h"
#include "launch/site/sources/secret.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

mfab_status_t paths_claim(const output_paths_t *paths, inputs_t inputs, claims_t *claims) {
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
  for (size_t i = 0; status >= 0 && i < OUTPUT_KINDS; i++)
    if (claims->each[i].path)
      status = destination_claim(&claims->each[i]);
  return status;
}

void paths_claim_new_files(claims_t *claims) {
  for (size_t i = 0; i < OUTPUT_KINDS; i++)
    destination_claim_new_file(&claims->each[i]);
}

void paths_release(claims_t *claims) {
  for (size_t i = 0; i < OUTPUT_KINDS; i++)
    destination_release(&claims->each[i]);
}
