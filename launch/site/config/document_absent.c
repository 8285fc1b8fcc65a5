/* A build without LibYAML. */
#include "launch/site/config/document.h"

mfab_status_t document_parse(const char *bytes, size_t count, document_t **document) {
  (void)bytes;
  (void)count;
  *document = NULL;
  return mfab_fail(
      MFAB_ERR_UNAVAILABLE,
      "a config file needs LibYAML, which this build lacks; install libyaml-dev and build again");
}

void document_close(document_t *document) {
  (void)document;
}

node_t document_root(const document_t *document) {
  (void)document;
  return (node_t){.text = ""};
}

node_t document_item(const document_t *document, node_t parent, uint32_t index) {
  (void)parent;
  (void)index;
  return document_root(document);
}
