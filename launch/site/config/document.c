#include "launch/site/config/document.h"

#include "launch/first_error.h"

#include <yaml.h>

#include <string.h>

/* LibYAML's time grows with the square of both. */
enum { MOST_DEPTH = 8, MOST_ANCHORS = 1000 };

_Static_assert(sizeof(yaml_node_pair_t) == 2 * sizeof(int), "a map's pairs are a list of keys and values");

struct document {
  yaml_document_t yaml;
};

typedef struct survey {
  int depth;
  int anchors;
  int documents;
} survey_t;

/* The line of the byte at `offset`. */
static size_t line_at(const char *bytes, size_t offset) {
  size_t line = 1;
  for (size_t i = 0; i < offset; i++)
    line += bytes[i] == '\n';
  return line;
}

static const char *advice_for(const yaml_parser_t *parser, const char *bytes, size_t count) {
  size_t start = 0;
  for (size_t line = 0; start < count && line < parser->problem_mark.line; start++)
    line += bytes[start] == '\n';
  const char *end = memchr(bytes + start, '\n', count - start);
  size_t length = end ? (size_t)(end - bytes) - start : count - start;
  if (memchr(bytes + start, '\t', length))
    return "; indent with spaces, and not with tabs";
  if (memmem(bytes + start, length, "${", 2))
    return "; within braces or brackets, ${NAME} needs quotes around it";
  if (memmem(bytes, count, "\xc2\xa0", 2))
    return "; the file holds a no-break space, which YAML does not take for a space";
  return strstr(parser->problem, "alias") ? "; a value that starts with * needs quotes around it" : "";
}

static mfab_status_t fail_to_parse(const yaml_parser_t *parser, const char *bytes, size_t count) {
  if (!parser->problem)
    return out_of_host_memory();
  if (parser->error == YAML_READER_ERROR)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%zu: this is not text in UTF-8 (%s)",
                     line_at(bytes, parser->problem_offset < count ? parser->problem_offset : count),
                     parser->problem);
  char context[128] = "";
  if (parser->context)
    (void)snprintf(context, sizeof context, ", %s from line %zu", parser->context,
                   parser->context_mark.line + 1);
  return mfab_fail(MFAB_ERR_ARGUMENT, "%zu: this is not YAML: %s%s%s", parser->problem_mark.line + 1,
                   parser->problem, context, advice_for(parser, bytes, count));
}

static const char *fault_of_scalar(const yaml_event_t *event) {
  const char *tag = (const char *)event->data.scalar.tag;
  if (memchr(event->data.scalar.value, '\0', event->data.scalar.length))
    return "a value holds a zero byte";
  if (tag && strcmp(tag, YAML_STR_TAG) != 0)
    return "tags are not used here; a value that starts with ! needs quotes around it";
  return NULL;
}

static const char *fault_of(const yaml_event_t *event, survey_t *survey) {
  switch (event->type) {
  case YAML_DOCUMENT_START_EVENT:
    return ++survey->documents > 1 ? "a second document starts here, and the file takes one" : NULL;
  case YAML_SCALAR_EVENT:
    survey->anchors += event->data.scalar.anchor != NULL;
    return fault_of_scalar(event);
  case YAML_SEQUENCE_START_EVENT:
  case YAML_MAPPING_START_EVENT:
    survey->anchors += (event->type == YAML_MAPPING_START_EVENT ? event->data.mapping_start.anchor
                                                                : event->data.sequence_start.anchor) != NULL;
    return ++survey->depth > MOST_DEPTH ? "this is nested too deeply" : NULL;
  case YAML_SEQUENCE_END_EVENT:
  case YAML_MAPPING_END_EVENT:
    survey->depth--;
    return NULL;
  default:
    return NULL;
  }
}

static mfab_status_t check_events(yaml_parser_t *parser, const char *bytes, size_t count) {
  survey_t survey = {0};
  for (bool ended = false; !ended;) {
    yaml_event_t event;
    if (!yaml_parser_parse(parser, &event))
      return fail_to_parse(parser, bytes, count);
    const char *fault = fault_of(&event, &survey);
    size_t line = event.start_mark.line + 1;
    ended = event.type == YAML_STREAM_END_EVENT;
    yaml_event_delete(&event);
    if (fault)
      return mfab_fail(MFAB_ERR_ARGUMENT, "%zu: %s", line, fault);
    if (survey.anchors > MOST_ANCHORS)
      return mfab_fail(MFAB_ERR_LIMIT, "%zu: there are over %d anchors", line, MOST_ANCHORS);
  }
  return MFAB_OK;
}

/* Checks the events, or with `yaml` builds the tree. */
static mfab_status_t pass_over(const char *bytes, size_t count, yaml_document_t *yaml) {
  yaml_parser_t parser;
  if (!yaml_parser_initialize(&parser))
    return out_of_host_memory();
  yaml_parser_set_input_string(&parser, (const unsigned char *)bytes, count);
  mfab_status_t status = MFAB_OK;
  if (!yaml)
    status = check_events(&parser, bytes, count);
  else if (!yaml_parser_load(&parser, yaml))
    status = fail_to_parse(&parser, bytes, count);
  yaml_parser_delete(&parser);
  return status;
}

mfab_status_t document_parse(const char *bytes, size_t count, document_t **document) {
  *document = calloc(1, sizeof **document);
  if (!*document)
    return out_of_host_memory();
  mfab_status_t status = pass_over(bytes, count, NULL);
  return status < 0 ? status : pass_over(bytes, count, &(*document)->yaml);
}

void document_close(document_t *document) {
  if (document)
    yaml_document_delete(&document->yaml);
  free(document);
}

static bool is_null(const yaml_node_t *scalar) {
  const char *text = (const char *)scalar->data.scalar.value;
  return scalar->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
         (!*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0);
}

static node_t node_at(const document_t *document, int id) {
  const yaml_node_t *yaml = yaml_document_get_node((yaml_document_t *)&document->yaml, id);
  node_t node = {.line = yaml ? (uint32_t)yaml->start_mark.line + 1 : 1, .text = ""};
  if (yaml && yaml->type == YAML_SCALAR_NODE) {
    node.kind = is_null(yaml) ? NODE_NULL : NODE_TEXT;
    node.text = (const char *)yaml->data.scalar.value;
  } else if (yaml && yaml->type == YAML_SEQUENCE_NODE) {
    node.kind = NODE_LIST;
    node.items = yaml->data.sequence.items.start;
    node.count = (uint32_t)(yaml->data.sequence.items.top - yaml->data.sequence.items.start);
  } else if (yaml) {
    node.kind = NODE_MAP;
    node.items = (const int *)yaml->data.mapping.pairs.start;
    node.count = 2 * (uint32_t)(yaml->data.mapping.pairs.top - yaml->data.mapping.pairs.start);
  }
  return node;
}

node_t document_root(const document_t *document) {
  return node_at(document, 1);
}

node_t document_item(const document_t *document, node_t parent, uint32_t index) {
  return node_at(document, parent.items[index]);
}
