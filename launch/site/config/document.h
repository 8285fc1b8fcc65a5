/* A YAML file as a tree of texts with their lines. Every scalar stays a text, so that 007 and no are what was
 * typed. */
#ifndef MAILFAB_CONFIG_DOCUMENT_H
#define MAILFAB_CONFIG_DOCUMENT_H

#include <mailfab/status.h>

typedef enum node_kind { NODE_NULL, NODE_TEXT, NODE_LIST, NODE_MAP } node_kind_t;

typedef struct node {
  node_kind_t kind;
  uint32_t line;
  const char *text; /* "" unless it is a scalar */
  uint32_t count;   /* of a list's items, or of a map's keys and values */
  const int *items;
} node_t;

typedef struct document document_t;

/* An error begins with the line and a colon, and quotes nothing of the file. Close it after an error too;
 * that takes NULL. */
mfab_status_t document_parse(const char *bytes, size_t count, document_t **document);
void document_close(document_t *document);

node_t document_root(const document_t *document);
/* A map's keys have the even indices, and each is followed by its value. */
node_t document_item(const document_t *document, node_t parent, uint32_t index);

#endif
