#include "launch/site/outputs/gallery.h"
#include "launch/now.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OBJECTS = 100, RETAKE_FACTOR = 16, MOST_LIVE_US = 10000, PIXELS_A_CELL = 5 };

static mfab_status_t out_of_memory(void) {
  return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the report");
}

static size_t still_bytes(const still_t *still) {
  return sizeof *still + still->object_count * sizeof(object_t) + still->jpeg_bytes;
}

static mfab_status_t keep(gallery_t *gallery, const still_t *head, const object_t *objects,
                          const uint8_t *jpeg) {
  still_t *still = malloc(still_bytes(head));
  if (!still)
    return out_of_memory();
  *still = *head;
  for (uint32_t i = 0; i < still->object_count; i++)
    still->objects[i] = objects[i];
  memcpy(still_jpeg(still).data, jpeg, still->jpeg_bytes);
  free(gallery->panels[still->source].still);
  gallery->panels[still->source].still = still;
  return MFAB_OK;
}

static mfab_status_t read_message(void *context, int from, const void *body, size_t bytes) {
  gallery_t *gallery = context;
  const still_t *still = body;
  if (bytes < sizeof *still || still->jpeg_bytes > bytes || bytes != still_bytes(still) ||
      still->source >= gallery->count)
    return mfab_fail(MFAB_ERR_PEER, "rank %d sent a malformed picture", from);
  return keep(gallery, still, still->objects, still_jpeg(still).data);
}

/* Cells line up with the grid of tiles. */
static heat_t plan_heat(const source_facts_t *frame, uint32_t tile, uint32_t most_cells) {
  uint32_t side = frame->width > frame->height ? frame->width : frame->height;
  uint32_t cell = tile;
  while (cell % 2 == 0 && cell / 2 * most_cells >= side)
    cell /= 2;
  while (cell * most_cells < side)
    cell *= 2;
  heat_t heat = {
      frame->width, frame->height, cell, (frame->width + cell - 1) / cell, (frame->height + cell - 1) / cell,
      NULL};
  heat.steps = calloc((size_t)(heat.columns + 2) * (heat.rows + 2), sizeof *heat.steps);
  return heat;
}

static uint32_t choose_side(const snapshot_t *site) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < site->source_count; i++)
    count += site->names[i] != NULL;
  return count <= 4 ? HEAT_MOST_SIDE * PIXELS_A_CELL : count <= 16 ? 400 : count <= 64 ? 256 : 160;
}

static mfab_status_t start_panel(gallery_t *gallery, uint32_t source, uint64_t frames_before) {
  const snapshot_t *site = gallery->site;
  panel_t *panel = &gallery->panels[source];
  free(panel->heat.steps);
  free(panel->still);
  *panel = (panel_t){.frames_before = frames_before};
  if (!site->names[source])
    return MFAB_OK;
  panel->heat = plan_heat(&site->sources[source], site->crops ? 1 : site->tile_width,
                          gallery->picture_side / PIXELS_A_CELL);
  return panel->heat.steps ? MFAB_OK : out_of_memory();
}

mfab_status_t gallery_open(gallery_t *gallery, const snapshot_t *site, messenger_t *messenger,
                           shrinker_t *shrinker) {
  uint32_t count = (uint32_t)fmin(snapshot_capacity(site), GALLERY_MOST_SOURCES);
  *gallery = (gallery_t){.site = site,
                         .messenger = messenger,
                         .shrinker = shrinker,
                         .panels = calloc((size_t)count + 1, sizeof *gallery->panels),
                         .count = count,
                         .picture_side = choose_side(site),
                         .takes_pictures = jpeg_is_available()};
  if (!gallery->panels)
    return out_of_memory();
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < count && i < site->source_count; i++)
    status = start_panel(gallery, i, 0);
  messenger_listen(messenger, MESSAGE_PICTURE, read_message, gallery);
  return status;
}

mfab_status_t gallery_follow_change(gallery_t *gallery, const totals_t *totals) {
  const snapshot_t *site = gallery->site;
  mfab_status_t status = MFAB_OK;
  gallery->picture_side = choose_side(site);
  for (uint32_t i = 0; status >= 0 && i < gallery->count && i < site->source_count; i++) {
    const heat_t *heat = &gallery->panels[i].heat;
    if (!site->names[i] || !heat->steps || totals->names->each[i].is_new ||
        heat->width != site->sources[i].width || heat->height != site->sources[i].height)
      status = start_panel(gallery, i, totals->sources[i].frames);
  }
  return status;
}

void gallery_close(gallery_t *gallery) {
  for (uint32_t i = 0; gallery->panels && i < gallery->count; i++) {
    free(gallery->panels[i].heat.steps);
    free(gallery->panels[i].still);
  }
  free(gallery->panels);
}

/* Adds or takes away everything to the right of and below a point. */
static void add_corner(heat_t *heat, uint32_t x, uint32_t y, int64_t sign) {
  int64_t *step = heat->steps + (size_t)(y / heat->cell) * (heat->columns + 2) + x / heat->cell;
  int64_t left = x % heat->cell;
  int64_t above = y % heat->cell;
  step[0] += sign * (heat->cell - left) * (heat->cell - above);
  step[1] += sign * left * (heat->cell - above);
  step[heat->columns + 2] += sign * (heat->cell - left) * above;
  step[heat->columns + 3] += sign * left * above;
}

void gallery_add_tiles(gallery_t *gallery, const mfab_tile_t *tiles, uint32_t count) {
  for (const mfab_tile_t *tile = tiles; tile < tiles + count; tile++) {
    if (tile->source >= gallery->count)
      continue;
    heat_t *heat = &gallery->panels[tile->source].heat;
    mfab_rect_t rect = tile->rect;
    if (!heat->steps || rect.x + rect.width > heat->width || rect.y + rect.height > heat->height)
      continue;
    add_corner(heat, rect.x, rect.y, 1);
    add_corner(heat, rect.x + rect.width, rect.y, -1);
    add_corner(heat, rect.x, rect.y + rect.height, -1);
    add_corner(heat, rect.x + rect.width, rect.y + rect.height, 1);
  }
}

static mfab_status_t send_picture(const gallery_t *gallery, uint32_t source, int writer) {
  const still_t *still = gallery->panels[source].still;
  if (!still || writer == gallery->site->rank)
    return MFAB_OK;
  return messenger_send(gallery->messenger, writer, MESSAGE_PICTURE, still, still_bytes(still));
}

static mfab_status_t take_picture(gallery_t *gallery, uint64_t round, uint32_t source,
                                  const mfab_frame_t *frame) {
  picture_t picture =
      picture_fit(&gallery->site->sources[source], gallery->picture_side, gallery->picture_side);
  picture.pixels = calloc((size_t)picture.width * picture.height, sizeof *picture.pixels);
  if (!picture.pixels)
    return out_of_memory();
  mfab_status_t status = shrinker_take(gallery->shrinker, source, frame, &picture);
  image_t jpeg = {0};
  if (status >= 0)
    status = jpeg_encode(&picture, &jpeg);
  if (status >= 0)
    status = keep(gallery, &(still_t){.round = round, .source = source, .jpeg_bytes = jpeg.bytes}, NULL,
                  jpeg.data);
  free(jpeg.data);
  free(picture.pixels);
  return status;
}

/* Many videos start black, so the first picture is replaced at frames 16, 256, 4,096 and so on. A live run
 * must not fall behind, so it leaves some for its next rounds. */
mfab_status_t gallery_add_frames(gallery_t *gallery, uint64_t round, const mfab_frame_t *frames, int writer) {
  const snapshot_t *site = gallery->site;
  double enough_us = site->live ? now_us() + MOST_LIVE_US : INFINITY;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && gallery->takes_pictures && i < gallery->count && i < site->source_count;
       i++, frames++) {
    panel_t *panel = &gallery->panels[i];
    if (!frames->data || panel->frames_seen++ < panel->next_picture || now_us() > enough_us)
      continue;
    panel->next_picture = RETAKE_FACTOR * (panel->next_picture > 0 ? panel->next_picture : 1);
    status = take_picture(gallery, round, i, frames);
    if (status >= 0)
      status = send_picture(gallery, i, writer);
  }
  return status;
}

mfab_status_t gallery_add_findings(gallery_t *gallery, const findings_t *findings, int writer) {
  mfab_status_t status = MFAB_OK;
  size_t first = 0;
  for (uint32_t i = 0; status >= 0 && i < findings->frame_count; i++) {
    const found_frame_t *frame = &findings->frames[i];
    const still_t *still = frame->source < gallery->count ? gallery->panels[frame->source].still : NULL;
    if (still && still->round == findings->round && frame->objects > 0) {
      still_t head = *still;
      head.object_count = frame->objects < MOST_OBJECTS ? frame->objects : MOST_OBJECTS;
      status = keep(gallery, &head, findings->objects + first, still_jpeg(still).data);
      if (status >= 0)
        status = send_picture(gallery, frame->source, writer);
    }
    first += frame->objects;
  }
  return status;
}

mfab_status_t gallery_send_again(const gallery_t *gallery, int writer) {
  const snapshot_t *site = gallery->site;
  mfab_status_t status = MFAB_OK;
  for (uint32_t i = 0; status >= 0 && i < gallery->count; i++)
    if (snapshot_is_home(site, i))
      status = send_picture(gallery, i, writer);
  return status;
}

void gallery_shares(const gallery_t *gallery, uint32_t source, uint64_t frames, float *shares) {
  double counted = fmax(1, (double)frames - (double)gallery->panels[source].frames_before);
  const heat_t *heat = &gallery->panels[source].heat;
  int64_t areas[HEAT_MOST_SIDE] = {0};
  for (uint32_t y = 0; y < heat->rows; y++) {
    int64_t along = 0;
    for (uint32_t x = 0; x < heat->columns; x++) {
      along += heat->steps[(size_t)y * (heat->columns + 2) + x];
      areas[x] += along;
      double inside =
          fmin(heat->cell, heat->width - x * heat->cell) * fmin(heat->cell, heat->height - y * heat->cell);
      *shares++ = (float)((double)areas[x] / inside / counted);
    }
  }
}
