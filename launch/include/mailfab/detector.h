/* A detector: a model that finds boxes in pictures. The file of `mailfab run --detector FILE.so` defines
 * `mfab_detector`, and a program may give one to mfab_site_open. */
#ifndef MAILFAB_DETECTOR_H
#define MAILFAB_DETECTOR_H

#include <mailfab/device.h>
#include <mailfab/tensor.h>

MFAB_BEGIN_DECLS

#define MFAB_MIN_PICTURE 64 /* the limits on a picture's sides */
#define MFAB_MAX_PICTURE 2048
#define MFAB_MAX_PASSES 1024
#define MFAB_MAX_BOXES 1024 /* from one picture */
#define MFAB_MAX_CLASSES 65536

/* Boxes below this confidence are of no use, so a detector need not return them. */
#define MFAB_MIN_CONFIDENCE 0.05F

/* The type of one channel of one pixel, as the model takes it. */
typedef enum mfab_sample { MFAB_SAMPLE_FLOAT32, MFAB_SAMPLE_FLOAT16, MFAB_SAMPLE_UINT8 } mfab_sample_t;

/* The pictures that a model takes, and the classes that it knows. */
typedef struct mfab_model {
  size_t size;
  uint32_t width;
  uint32_t height;
  mfab_sample_t sample;
  bool bgr;           /* the order of the channels; default: red, green, blue */
  bool channels_last; /* [height, width, 3]; default: [3, height, width] */
  uint8_t padding;    /* the grey between regions */
  /* A float sample is byte * gain + offset, with the channels in the model's order. They start as 1 and 0. */
  float gain[3];
  float offset[3];
  /* NULL, or a name in UTF-8 for each class, valid until `close`. A class without one is called by number. */
  const char *const *labels;
  uint32_t label_count;
  const char *runtime; /* NULL, or a few words for the summary on what runs the model; valid until `close` */
} mfab_model_t;

/* In the pixels of one picture of a batch. Boxes may overlap, and may reach past the picture. */
typedef struct mfab_box {
  uint32_t picture;
  uint32_t class_id;
  float confidence; /* from 0 to 1 */
  float left;
  float top;
  float right;
  float bottom;
  uint32_t reserved;
} mfab_box_t;

/* Each rank opens one. All its calls come from one thread of its own, with the rank's GPU current. Report
 * errors by mfab_fail. A `detect` that outlasts half the deadline fails the run; its thread and its pictures
 * are then left alone, and `close` is not called. */
typedef struct mfab_detector {
  size_t size;
  /* `name` is the value of --detector, and `passes` the most pictures in a batch. `*state` starts as
   * `context`. It has ten deadlines, so load and warm the model here. */
  mfab_status_t (*open)(const char *name, mfab_device_t *device, uint32_t passes, mfab_model_t *model,
                        void **state);
  /* `pictures` is a dense batch in device memory, complete, and the detector's to read until it returns. It
   * always starts at the same address. `boxes` is host memory with room for MFAB_MAX_BOXES for each picture.
   */
  mfab_status_t (*detect)(void *state, const mfab_tensor_t *pictures, mfab_box_t *boxes, uint32_t *count);
  void (*close)(void *state); /* may be NULL */
  void *context;
} mfab_detector_t;

/* The one symbol that a plug-in defines. */
MFAB_API extern const mfab_detector_t mfab_detector;

MFAB_END_DECLS
#endif
