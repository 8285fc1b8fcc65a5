/* The built-in scene: figures that walk over textured ground, with mild noise. It is the same every time. */
#ifndef MFAB_VIDEO_SCENE_H
#define MFAB_VIDEO_SCENE_H

#include "source.h"

enum { SCENE_WIDTH = 768, SCENE_HEIGHT = 576, SCENE_FRAMES = 300, SCENE_RATE = 25 };

typedef struct scene scene_t;

/* NULL without memory. Ended by free(). */
scene_t *scene_create(void);
void scene_draw(const scene_t *scene, uint32_t index, const source_frame_t *frame);

#endif
