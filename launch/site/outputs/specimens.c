#include "launch/site/outputs/specimens.h"

#include "launch/first_error.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_SPAN = 4, MOST_SIDE = 800, MOST_MARKS = 256 };

/* In rounds, for a run that has come this far. */
static uint64_t span_at(uint64_t round) {
  uint64_t span = LEAST_SPAN;
  while (round / span >= MOST_SPECIMENS)
    span *= 2;
  return span;
}

static size_t bytes_of(const specimen_t *specimen) {
  return sizeof *specimen + specimen->region_count * sizeof(pass_region_t) +
         specimen->box_count * sizeof(mfab_box_t) + specimen->jpeg_bytes;
}

/* Takes the specimen over. */
static void keep(specimens_t *specimens, specimen_t *specimen) {
  specimen_t **kept = specimens->kept;
  uint32_t count = specimens->count + 1;
  uint32_t at = count - 1;
  for (; at > 0 && kept[at - 1]->round > specimen->round; at--)
    kept[at] = kept[at - 1];
  kept[at] = specimen;
  uint64_t span = span_at(kept[count - 1]->round);
  uint32_t last = 0;
  for (uint32_t i = 1; i < count; i++) {
    if (kept[i]->round / span != kept[last]->round / span) {
      kept[++last] = kept[i];
    } else if (kept[i]->box_count > kept[last]->box_count) {
      free(kept[last]);
      kept[last] = kept[i];
    } else {
      free(kept[i]);
    }
  }
  specimens->count = last + 1;
}

static mfab_status_t read_message(void *context, int from, const void *body, size_t bytes) {
  if (bytes < sizeof(specimen_t) || bytes != bytes_of(body))
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent a malformed picture", from);
  specimen_t *copy = malloc(bytes);
  if (!copy)
    return out_of_host_memory();
  keep(context, memcpy(copy, body, bytes));
  return MFAB_OK;
}

void specimens_open(specimens_t *specimens, const snapshot_t *site, messenger_t *messenger) {
  *specimens = (specimens_t){.site = site, .messenger = messenger};
  messenger_listen(messenger, MESSAGE_PASS, read_message, specimens);
}

void specimens_close(specimens_t *specimens) {
  for (uint32_t i = 0; i < specimens->count; i++)
    free(specimens->kept[i]);
}

bool specimens_want(specimens_t *specimens, uint64_t round) {
  if (!specimens->site || round < specimens->next_round)
    return false;
  uint64_t span = span_at(round);
  specimens->next_round = (round / span + 1) * span;
  return true;
}

static pixel_t mean_of(const pixel_t *corner, uint32_t stride, uint32_t across, uint32_t down) {
  uint32_t sums[3] = {0};
  for (uint32_t y = 0; y < down; y++)
    for (uint32_t x = 0; x < across; x++) {
      pixel_t pixel = corner[(size_t)y * stride + x];
      sums[0] += pixel.red;
      sums[1] += pixel.green;
      sums[2] += pixel.blue;
    }
  uint32_t area = across * down;
  return (pixel_t){(uint8_t)(sums[0] / area), (uint8_t)(sums[1] / area), (uint8_t)(sums[2] / area)};
}

/* A side that is too long is shrunk by a whole factor. The report stretches it again. */
static mfab_status_t encode(const mfab_model_t *model, const uint8_t *rgb, image_t *jpeg) {
  uint32_t across = (model->width - 1) / MOST_SIDE + 1;
  uint32_t down = (model->height - 1) / MOST_SIDE + 1;
  picture_t picture = {NULL, model->width / across, model->height / down, model->width / across};
  picture.pixels = malloc((size_t)picture.width * picture.height * sizeof *picture.pixels);
  if (!picture.pixels)
    return out_of_host_memory();
  for (size_t y = 0; y < picture.height; y++)
    for (size_t x = 0; x < picture.width; x++)
      picture.pixels[y * picture.stride + x] =
          mean_of((const pixel_t *)rgb + y * down * model->width + x * across, model->width, across, down);
  mfab_status_t status = jpeg_encode(&picture, jpeg);
  free(picture.pixels);
  return status;
}

/* It has only the boxes that are confident enough to be reported. NULL without memory. */
static specimen_t *make_specimen(const snapshot_t *site, const pass_t *pass, image_t jpeg) {
  specimen_t head = {.round = pass->round,
                     .rank = (uint32_t)site->rank,
                     .region_count = pass->region_count < MOST_MARKS ? pass->region_count : MOST_MARKS,
                     .jpeg_bytes = (uint32_t)jpeg.bytes};
  specimen_t *specimen = malloc(bytes_of(&head) + MOST_MARKS * sizeof(mfab_box_t));
  if (!specimen)
    return NULL;
  *specimen = head;
  for (uint32_t i = 0; i < head.region_count; i++)
    specimen->regions[i] = pass->regions[i];
  mfab_box_t *boxes = (mfab_box_t *)specimen_boxes(specimen);
  for (uint32_t i = 0; i < pass->box_count && specimen->box_count < MOST_MARKS; i++)
    if (pass->boxes[i].confidence >= site->detector.confidence)
      boxes[specimen->box_count++] = pass->boxes[i];
  memcpy(specimen_jpeg(specimen).data, jpeg.data, jpeg.bytes);
  return specimen;
}

static mfab_status_t send_specimen(const specimens_t *specimens, const specimen_t *specimen, int writer) {
  if (writer == specimens->site->rank)
    return MFAB_OK;
  return messenger_send(specimens->messenger, writer, MESSAGE_PASS, specimen, bytes_of(specimen));
}

mfab_status_t specimens_add(specimens_t *specimens, const pass_t *pass, int writer) {
  image_t jpeg = {0};
  mfab_status_t status = encode(&specimens->site->detector.model, pass->rgb, &jpeg);
  specimen_t *specimen = status >= 0 && jpeg.data ? make_specimen(specimens->site, pass, jpeg) : NULL;
  free(jpeg.data);
  if (!specimen)
    return status < 0 ? status : out_of_host_memory();
  status = send_specimen(specimens, specimen, writer);
  keep(specimens, specimen);
  return status;
}

mfab_status_t specimens_send_again(const specimens_t *specimens, int writer) {
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < specimens->count; i++)
    status = send_specimen(specimens, specimens->kept[i], writer);
  return status;
}
