/* Reads boxes from CSV as people and spreadsheets save it, and from MOT's gt.txt. */
#include "launch/site/truth.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { FRAME, X, Y, WIDTH, HEIGHT, SOURCE, COLUMNS, ABSENT = -1 };
enum { MOST_FIELDS = 256, FIELD_BYTES = 64, MOST_TITLE_ROWS = 50, MOT_CONSIDERED = 6 };

static const char *const column_names[COLUMNS][3] = {{"frame"},      {"x", "left"},   {"y", "top"},
                                                     {"w", "width"}, {"h", "height"}, {"source"}};

typedef struct row {
  size_t line;
  size_t count; /* up to the last field that is not empty */
  bool unclosed;
  char fields[MOST_FIELDS][FIELD_BYTES];
} row_t;

typedef struct reader {
  const char *name;
  const char *at;
  size_t line;
  char delimiter;
  int columns[COLUMNS];
  size_t header_fields;
  bool mot;
  /* The first line with each kind of number, or 0. */
  size_t point_line;
  size_t comma_line;
  size_t grouped_comma_line;
  row_t row;
} reader_t;

/* Only ASCII matters here. UTF-16 keeps a byte of each unit, and a no-break space becomes a plain one. */
static char *decode(const unsigned char *bytes, size_t length) {
  bool little = length >= 2 && bytes[0] == 0xff && bytes[1] == 0xfe;
  bool wide = little || (length >= 2 && bytes[0] == 0xfe && bytes[1] == 0xff);
  char *text = calloc(length + 1, 1);
  for (size_t at = wide ? 2 : 0, out = 0; text && at + wide < length; at += 1 + wide) {
    unsigned code = wide ? bytes[at + !little] | (unsigned)bytes[at + little] << 8 : bytes[at];
    if (!wide && length - at >= 3 && memcmp(bytes + at, "\xef\xbb\xbf", 3) == 0)
      at += 2;
    else if (wide || code != 0xc2 || at + 1 == length || bytes[at + 1] != 0xa0)
      text[out++] = (char)(code == 0xa0 || code == 0x1a ? ' ' : code == 0 || code > 0x7f ? '?' : code);
  }
  return text;
}

static void read_field(reader_t *reader, char *field, bool *unclosed) {
  size_t length = 0;
  while (*reader->at == ' ' || (*reader->at == '\t' && reader->delimiter != '\t'))
    reader->at++;
  bool quoted = *reader->at == '"';
  for (reader->at += quoted; *reader->at; reader->at++) {
    char next = *reader->at;
    if (quoted && next == '"' && reader->at[1] != '"') {
      quoted = false;
      continue;
    }
    if (!quoted && (next == reader->delimiter || next == '\r' || next == '\n'))
      break;
    reader->at += quoted && next == '"';
    reader->line += next == '\n';
    if (length == FIELD_BYTES - 1 && next != ' ')
      field[length - 1] = '?'; /* what is cut must not read as a number */
    else if (length < FIELD_BYTES - 1 && (length > 0 || next != ' '))
      field[length++] = next;
  }
  while (length > 0 && isspace((unsigned char)field[length - 1]))
    length--;
  field[length] = '\0';
  *unclosed |= quoted;
}

/* Returns how many fields the row has, the empty ones too. */
static size_t read_row(reader_t *reader) {
  row_t *row = &reader->row;
  char spare[FIELD_BYTES];
  size_t fields = 0;
  row->line = reader->line;
  row->count = 0;
  row->unclosed = false;
  do {
    char *field = fields < MOST_FIELDS ? row->fields[fields] : spare;
    read_field(reader, field, &row->unclosed);
    fields++;
    row->count = *field && field != spare ? fields : row->count;
  } while (*reader->at == reader->delimiter && *reader->at++);
  reader->at += *reader->at == '\r';
  reader->at += *reader->at == '\n';
  reader->line++;
  if (row->fields[0][0] == '#')
    row->count = 0;
  return fields;
}

/* MFAB_EMPTY if the row is no header. */
static mfab_status_t take_header(reader_t *reader) {
  int twice = ABSENT;
  for (int column = 0; column < COLUMNS; column++) {
    reader->columns[column] = ABSENT;
    for (size_t field = 0; field < reader->row.count; field++)
      for (const char *const *name = column_names[column]; *name; name++)
        if (strcasecmp(reader->row.fields[field], *name) == 0) {
          twice = reader->columns[column] != ABSENT ? column : twice;
          reader->columns[column] = (int)field;
        }
    if (reader->columns[column] == ABSENT && column != SOURCE)
      return MFAB_EMPTY;
  }
  if (twice != ABSENT)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s, line %zu: two columns give %s; remove one", reader->name,
                     reader->row.line, column_names[twice][0]);
  return MFAB_OK;
}

static bool looks_like_mot(const row_t *row) {
  for (size_t field = 0; field < row->count; field++)
    if (!*row->fields[field] || row->fields[field][strspn(row->fields[field], "0123456789+-.eE")])
      return false;
  return row->count == 9 || row->count == 10;
}

/* Leaves the reader at the first row of data. */
static mfab_status_t find_layout(reader_t *reader, const char *text) {
  for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
    *reader = (reader_t){.name = reader->name, .at = text, .line = 1, .delimiter = *delimiter};
    for (size_t rows = 0; *reader->at && rows<MOST_TITLE_ROWS; rows += reader->row.count> 0) {
      const char *start = reader->at;
      reader->header_fields = read_row(reader);
      mfab_status_t status = take_header(reader);
      if (status != MFAB_EMPTY)
        return status;
      if (rows == 0 && looks_like_mot(&reader->row)) {
        memcpy(reader->columns, (int[COLUMNS]){0, 2, 3, 4, 5, ABSENT}, sizeof reader->columns);
        reader->mot = true;
        reader->at = start;
        reader->line = reader->row.line;
        return MFAB_OK;
      }
    }
  }
  return mfab_fail(
      MFAB_ERR_ARGUMENT,
      "%s, line 1: there is no header with the columns frame, x, y, w and h, and it is no MOT gt.txt",
      reader->name);
}

static void note_first(size_t *first_line, size_t line) {
  *first_line = *first_line ? *first_line : line;
}

static mfab_status_t read_number(reader_t *reader, int column, double *value) {
  size_t field = (size_t)reader->columns[column];
  const char *given = field < reader->row.count ? reader->row.fields[field] : "";
  char text[FIELD_BYTES];
  char *end = NULL;
  memcpy(text, given, strlen(given) + 1);
  char *comma = strchr(text, ',');
  if (comma) {
    size_t digits_before = (size_t)(comma - text) - (*text == '-');
    bool grouped = digits_before <= 2 && strlen(comma + 1) == 3 && comma > text && text[*text == '-'] != '0';
    note_first(grouped ? &reader->grouped_comma_line : &reader->comma_line, reader->row.line);
    *comma = '.';
  } else if (strchr(text, '.')) {
    note_first(&reader->point_line, reader->row.line);
  }
  *value = strtod(text, &end);
  bool whole = column == FRAME || column == SOURCE;
  double least = column == X || column == Y ? -1e9 : column == FRAME && reader->mot;
  if (end == text || *end || text[strspn(text, "0123456789+-.eE")] || !(*value >= least && *value <= 1e9) ||
      (whole && *value != floor(*value)))
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s, line %zu: %s is '%s'; it takes a%s number%s", reader->name,
                     reader->row.line, column_names[column][0], given, whole ? " whole" : "",
                     least < 0   ? ""
                     : least > 0 ? " from 1"
                                 : " from 0");
  return MFAB_OK;
}

static mfab_status_t add_box(truth_t *truth, box_t box) {
  if (truth->count == truth->capacity) {
    box_t *boxes = realloc(truth->boxes, (2 * truth->capacity + 256) * sizeof *boxes);
    if (!boxes)
      return mfab_fail(MFAB_ERR_MEMORY, "out of memory for the truth");
    *truth = (truth_t){boxes, truth->count, 2 * truth->capacity + 256};
  }
  truth->boxes[truth->count++] = box;
  return MFAB_OK;
}

static mfab_status_t take_box(reader_t *reader, truth_t *truth) {
  const row_t *row = &reader->row;
  double values[COLUMNS] = {0};
  if (row->unclosed)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s, line %zu: a quote is not closed", reader->name, row->line);
  if (row->count > reader->header_fields)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "%s, line %zu: there are %zu fields, and %zu columns; quote decimal commas",
                     reader->name, row->line, row->count, reader->header_fields);
  for (int column = 0; column < COLUMNS; column++) {
    size_t field = (size_t)reader->columns[column];
    bool defaults = column == SOURCE && (field >= row->count || !*row->fields[field]);
    if (!defaults && read_number(reader, column, &values[column]) < 0)
      return MFAB_ERR_ARGUMENT;
  }
  if (reader->mot && row->count > MOT_CONSIDERED && strtod(row->fields[MOT_CONSIDERED], NULL) == 0)
    return MFAB_OK;
  double origin = reader->mot; /* MOT counts frames and pixels from 1 */
  double left = values[X] - origin;
  double top = values[Y] - origin;
  return add_box(truth, (box_t){.source = (uint32_t)values[SOURCE],
                                .frame = (uint64_t)(values[FRAME] - origin),
                                .centre_x = left + values[WIDTH] / 2,
                                .centre_y = top + values[HEIGHT] / 2,
                                .left = left,
                                .top = top,
                                .right = left + values[WIDTH],
                                .bottom = top + values[HEIGHT]});
}

/* Files that were joined end to end repeat their header. */
static bool repeats_header(const reader_t *reader) {
  for (int column = 0; column < SOURCE; column++) {
    size_t field = (size_t)reader->columns[column];
    const char *const *name = column_names[column];
    while (*name && (field >= reader->row.count || strcasecmp(reader->row.fields[field], *name) != 0))
      name++;
    if (!*name)
      return false;
  }
  return true;
}

static mfab_status_t check_decimal_marks(const reader_t *reader) {
  size_t comma_line = reader->comma_line ? reader->comma_line : reader->grouped_comma_line;
  if (comma_line && reader->point_line)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "%s, line %zu: a number has a comma, and one on line %zu a point; use one", reader->name,
                     comma_line, reader->point_line);
  if (comma_line && !reader->comma_line)
    return mfab_fail(MFAB_ERR_ARGUMENT,
                     "%s, line %zu: a comma may mark decimals or thousands; write 1234 or 1.234",
                     reader->name, comma_line);
  return MFAB_OK;
}

mfab_status_t truth_parse(const char *name, const unsigned char *bytes, size_t length, truth_t *truth) {
  char *text = decode(bytes, length);
  reader_t reader = {.name = name};
  if (!text)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", name);
  mfab_status_t status = find_layout(&reader, text);
  while (status >= 0 && *reader.at) {
    read_row(&reader);
    if (reader.row.count > 0 && !repeats_header(&reader))
      status = take_box(&reader, truth);
  }
  free(text);
  return status < 0 ? status : check_decimal_marks(&reader);
}
