/* The camera engine behind `mailfab run`: it plays sources, gives their best parts to an analyser or a
 * detector on any rank, and writes the outputs. Link libmailfab_site. The library installs no signal handler
 * and prints nothing. One thread at a time may call on a site, but any may stop it. */
#ifndef MAILFAB_SITE_H
#define MAILFAB_SITE_H

#include <mailfab/detector.h>
#include <mailfab/fabric.h>

MFAB_BEGIN_DECLS

/* This rank's part of the engine, with its fabric, sources and outputs. */
typedef struct mfab_site mfab_site_t;
/* A config file that has been read. */
typedef struct mfab_site_config mfab_site_config_t;

#define MFAB_SITE_DEFAULT_FOCUS 16
#define MFAB_SITE_NO_FOCUS 0xffffffffU /* as `focus`: score the frames, and choose no tile */
#define MFAB_SITE_DEFAULT_CONFIDENCE 0.1F
#define MFAB_SITE_DEFAULT_EVICT_S 5.0 /* of a service, or a quarter of its timeout if that is less */
#define MFAB_SITE_MAX_NAME 200        /* bytes of a camera's name, in a config file or a service */
#define MFAB_SITE_MAX_CAMERAS 1024    /* of a service */

/* Where video is decoded. */
typedef enum mfab_decoder { MFAB_DECODER_AUTO, MFAB_DECODER_GPU, MFAB_DECODER_CPU } mfab_decoder_t;

/* A video or camera to play. Zero is each field's default. */
typedef struct mfab_source {
  const char *location; /* a file, a URL, a camera, or "-" for standard input */
  const char *mask;     /* a picture whose dark parts are excluded; default: the site's */
  const char *name;     /* in the outputs; default: the location, without its secrets */
  const char *classes;  /* these three default to the site's */
  uint32_t cap;
  uint32_t floor;
  double rate;    /* the most frames a second that are scored; default: all */
  bool is_secret; /* no part of the location is shown, and messages use the name */
  uint8_t reserved_bytes[7];
  uint64_t reserved[9];
} mfab_source_t;

/* A source's health and counts. The texts are valid until the site closes, or in a service until its cameras
 * change. */
typedef struct mfab_source_status {
  size_t size;
  const char *name;    /* "" for a number that a service has no camera for */
  const char *health;  /* "ok", "stalled", "frozen", "down" or "ended" */
  const char *decoder; /* "none", "cpu" or "gpu" */
  int home;            /* its rank. Any other knows its health and its counts only once the run is over */
  uint32_t width;
  uint32_t height;
  uint64_t frames;
  uint64_t dropped;
  uint64_t outages;
} mfab_source_status_t;

/* An object in one frame, in that frame's pixels. */
typedef struct mfab_detection {
  uint32_t source;
  uint32_t class_id;
  const char *name; /* the source's */
  const char *label;
  uint64_t frame;
  uint64_t id; /* follows the object, and is not used twice in a source */
  double time; /* in seconds: since 1970 in a live run, and else since the source's first frame */
  float confidence;
  float x;
  float y;
  float width;
  float height;
  uint32_t reserved[7];
} mfab_detection_t;

/* The kinds of text that `on_message` gets. */
typedef enum mfab_site_message {
  MFAB_SITE_NOTICE,   /* on how the job runs, at its start; and on each change of a service's cameras */
  MFAB_SITE_WARNING,  /* from the rank that saw the trouble */
  MFAB_SITE_PROGRESS, /* five times a second, on one rank; empty once the rounds are over */
  MFAB_SITE_SUMMARY,  /* several lines, once, on the rank that writes the outputs */
} mfab_site_message_t;

/* A field means what the option of `mailfab run` with its name does, and errors call it by that option. */
typedef struct mfab_site_options {
  size_t size;
  const mfab_fabric_options_t *fabric; /* NULL for the defaults; the site sets its focus_capacity */

  const mfab_source_t *sources; /* the same on every rank; with none, a built-in scene plays */
  uint32_t source_count;
  mfab_decoder_t decoder;
  const char *mask; /* for each source that has none of its own */
  uint64_t frames;  /* default: all */
  bool live;

  uint32_t tile;       /* default: MFAB_VISION_DEFAULT_TILE, or 16 with a detector */
  uint32_t crop_width; /* with its height: crops centred on objects, in place of grid tiles */
  uint32_t crop_height;
  uint32_t focus; /* default: MFAB_SITE_DEFAULT_FOCUS, or with a detector enough regions to fill its passes */
  uint32_t pin;
  uint32_t ttl;
  uint32_t cap;
  uint32_t floor;
  uint32_t revisit;
  const float *weights; /* MFAB_VISION_OBSERVERS of them; default: mfab_vision_weights() */

  const char *analyser; /* "edges" (default), "truth", or the file of a plug-in */
  const char *truth;
  uint32_t work_us;
  bool verify;

  /* The outputs' files, or "-" for standard output, or NULL. Ignore SIGPIPE if one may be a pipe. */
  const char *decisions;
  const char *summary;
  const char *report;
  const char *metrics;
  const char *overlay;

  /* Gets text for the user, without a last newline, within mfab_site_open and mfab_site_run. The rounds wait
   * for it. It may call mfab_site_stop. NULL discards the text. */
  void (*on_message)(void *context, mfab_site_message_t kind, const char *text);
  void *context; /* for both callbacks */

  /* A detector takes the analyser's place. It is the file of a plug-in, or with `plug_in` any name. */
  const char *detector;
  const mfab_detector_t *plug_in; /* is copied */
  uint32_t passes;                /* default 1 */
  float confidence;               /* the least that is reported; default: MFAB_SITE_DEFAULT_CONFIDENCE */
  const char *classes;            /* labels or numbers, with commas between; default: all */
  const char *detections;         /* an output, as those above */
  /* Gets each round's objects, if it has any, by source and then by id, on the rank that writes the outputs.
   * They are valid within the call. Otherwise it is as `on_message`. Give it on every rank or on none. */
  void (*on_detections)(void *context, const mfab_detection_t *detections, uint32_t count);

  const char *listen;
  const char *token; /* that HTTP clients must give; default: MAILFAB_TOKEN */
  const char *hosts; /* further names of this host, with commas between; default: MAILFAB_HOSTS */

  /* The file that these options came from, or NULL. Errors then have its lines, and a service follows its
   * cameras. */
  const mfab_site_config_t *config;
  const char *state;
  /* As `mailfab serve`: a live run that goes on until it is stopped, whose cameras can change, and whose
   * files are appended to. It gives its sources their numbers as they join, in its first rounds. */
  bool service;
} mfab_site_options_t;

/* What a config file says. Only the library makes one. */
struct mfab_site_config {
  const char *path;                   /* absolute */
  const mfab_site_options_t *options; /* copy them to add callbacks, or to change any */
  /* For whoever hosts a detector that is no plug-in. */
  const char *layout;
  const char *labels;
  uint32_t picture_width;
  uint32_t picture_height;
};

/* Reads a YAML file. Not collective. An error has the file's name and the line. The config may be freed once
 * the site is open. */
MFAB_API mfab_status_t mfab_site_read_config(const char *path, mfab_site_config_t **config);
/* Frees a config with its options and texts. Takes NULL too. */
MFAB_API void mfab_site_free_config(mfab_site_config_t *config);

/* Finds what mistakes it can without a device, a source or a model, and writes nothing. Not collective. */
MFAB_API mfab_status_t mfab_site_check(const mfab_site_options_t *options);

/* Collective over the launcher's ranks, or this process alone. Opens a fabric, the sources and then the
 * outputs, so a site that cannot start leaves old outputs as they were. It fails on every rank or on none.
 * A service without MPI evicts after MFAB_SITE_DEFAULT_EVICT_S, starts with a majority, and joins a running
 * one. */
MFAB_API mfab_status_t mfab_site_open(const mfab_site_options_t *options, mfab_site_t **site);

/* Collective, and once for a site. Plays until the sources end or a rank stops, and completes the outputs.
 * A service's rank that is evicted, or in a minority, opens a new fabric and its detector again, and joins
 * anew. */
MFAB_API mfab_status_t mfab_site_run(mfab_site_t *site);

/* Asks the run to end in order on every rank, with its outputs. Does not wait. Any thread or a signal handler
 * may call it, from the open until the close. */
MFAB_API void mfab_site_stop(mfab_site_t *site);

/* Has this rank of a service give its cameras to the others, finish its tiles, and return from its run, while
 * the others go on. The last rank stops the service instead. It may be called as mfab_site_stop may. */
MFAB_API void mfab_site_leave(mfab_site_t *site);

/* Gives a service these cameras, in place of all that it has. They are copied, and matched with the old ones
 * by name: one that is unchanged plays on. The ranks take the change at one round, soon after the call. The
 * list of the rank that writes the outputs counts, so call it on all. After an error nothing changes. Any
 * thread may call, from the open until the close, and so may the callbacks. */
MFAB_API mfab_status_t mfab_site_set_sources(mfab_site_t *site, const mfab_source_t *sources, uint32_t count);

/* Has every rank of a service read its config file again, and open its outputs again by their names. It may
 * be called as mfab_site_stop may. */
MFAB_API void mfab_site_reload(mfab_site_t *site);

/* Collective. The handle is gone whatever the status. Takes NULL too. */
MFAB_API mfab_status_t mfab_site_close(mfab_site_t *site);

/* How many numbers the sources take up. Call it between the site's other calls, or from its callbacks while
 * it runs. */
MFAB_API uint32_t mfab_site_source_count(const mfab_site_t *site);
/* The status of a source below that count. It may be called as mfab_site_source_count may. */
MFAB_API mfab_status_t mfab_site_get_source(const mfab_site_t *site, uint32_t source,
                                            mfab_source_status_t *status);

/* The site's own fabric, for its ranks and its telemetry. A rank that joins anew has another, or NULL. */
MFAB_API mfab_fabric_t *mfab_site_fabric(mfab_site_t *site);

/* One line on the libraries that this build has and lacks. */
MFAB_API const char *mfab_site_build_info(void);

/* A copy of `text` with the secrets of each URL in it hidden, as they are in the site's own errors. Free it
 * with free(). NULL without memory. */
MFAB_API char *mfab_site_hide_secrets(const char *text);

MFAB_END_DECLS
#endif
