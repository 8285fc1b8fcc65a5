/* Reads boxes from CSV as people and spreadsheets save it, and from MOT's gt.txt. */
#include "launch/site/truth/truth.h"

#if MAILFAB_HAS_CSV
#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { FRAME, X, Y, WIDTH, HEIGHT, SOURCE, COLUMNS, ABSENT = -1 };
enum { MOST_FIELDS = 256, FIELD_BYTES = 64, MOST_TITLE_ROWS = 50, MOT_CONSIDERED = 6 };
enum { CSV_GROWTH_BYTES = 1 << 16 };

static const char *const column_names[COLUMNS][3] = {{"frame"},      {"x", "left"},   {"y", "top"},
                                                     {"w", "width"}, {"h", "height"}, {"source"}};

typedef struct row {
  size_t line;
  size_t total; /* of fields, the empty ones too */
  size_t count; /* up to the last field that is not empty */
  bool ended;
  bool unclosed; /* a quote runs to the end of the file */
  bool appends;  /* libcsv's next field is the rest of the last one */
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

/* A broken UTF-16 unit becomes '?', so that it spoils only its own field. `to` has room for twice `*length`.
 */
static mfab_status_t convert_utf16(const char *name, const unsigned char *bytes, size_t *length, char *to) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1)
    return mfab_fail(MFAB_ERR_UNAVAILABLE, "%s: iconv cannot read UTF-16: %s", name, strerror(errno));
  char *in = (char *)bytes;
  char *out = to;
  size_t room = 2 * *length;
  while (iconv(converter, &in, length, &out, &room) == (size_t)-1 && errno == EILSEQ) {
    in += 2;
    *length -= 2;
    *out++ = '?';
    room--;
  }
  (void)iconv_close(converter); /* fails only for a converter that is not open */
  *length = (size_t)(out - to);
  return MFAB_OK;
}

/* Byte order marks, no-break spaces in UTF-8 or Latin-1, and DOS's end-of-file mark count as spaces. Only
 * ASCII has a meaning in a truth file, so any other byte becomes '?'. */
static void keep_ascii(char *text, size_t length) {
  static const char *const blanks[] = {"\xef\xbb\xbf", "\xc2\xa0", "\xa0", "\x1a"};
  for (char *at = text; at < text + length; at++) {
    for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++)
      if (*at == *blanks[i] && strncmp(at, blanks[i], strlen(blanks[i])) == 0)
        memset(at, ' ', strlen(blanks[i]));
    if (!*at || !isascii(*at))
      *at = '?';
  }
  text[length] = '\0';
}

/* `text` has room for twice the length, and a NUL. */
static mfab_status_t decode(const char *name, const unsigned char *bytes, size_t length, char *text) {
  mfab_status_t status = MFAB_OK;
  if (length >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
    status = convert_utf16(name, bytes, &length, text);
  else if (length > 0)
    memcpy(text, bytes, length);
  keep_ascii(text, length);
  return status;
}

/* libcsv's callback. libcsv leaves the spaces inside quotes, and a number may have some. */
static void on_field(void *data, size_t length, void *context) {
  row_t *row = context;
  const char *text = data;
  row->total += !row->appends;
  for (; length > 0 && *text == ' '; length--)
    text++;
  while (length > 0 && isspace((unsigned char)text[length - 1]))
    length--;
  if (row->total <= MOST_FIELDS) {
    char *field = row->fields[row->total - 1];
    size_t kept = row->appends ? strlen(field) : 0;
    size_t added = length < FIELD_BYTES - 1 - kept ? length : FIELD_BYTES - 1 - kept;
    memcpy(field + kept, text, added);
    field[kept + added] = '\0';
    if (added < length)
      field[FIELD_BYTES - 2] = '?'; /* a field that is cut must not read as a number */
    if (*field)
      row->count = row->total;
  }
  row->appends = false;
}

static void on_row_end(int terminator, void *context) {
  (void)terminator;
  ((row_t *)context)->ended = true;
}

/* A stray quote, as in `5" nail` or `"big" man`, is text. libcsv's lenient mode would let the second swallow
 * the rows after it. So the parser is strict, and where it stops the field goes on as an unquoted one. */
static mfab_status_t parse_line(reader_t *reader, struct csv_parser *parser, const char *end) {
  row_t *row = &reader->row;
  for (;;) {
    reader->at += csv_parse(parser, reader->at, (size_t)(end - reader->at), on_field, on_row_end, row);
    if (reader->at == end)
      return MFAB_OK;
    if (csv_error(parser) != CSV_EPARSE)
      break;
    /* '?' stands for a quote or a space, so that 1"2 and "1" 2 do not read as 12. */
    const char *next = *reader->at == '"' || reader->at[-1] != '"' ? "?" : reader->at;
    if (csv_fini(parser, on_field, NULL, row) != 0 || csv_parse(parser, next, 1, NULL, NULL, NULL) != 1)
      break;
    row->appends = true;
    reader->at++;
  }
  return mfab_fail(MFAB_ERR_MEMORY, "out of memory for line %zu of %s", reader->line, reader->name);
}

/* A spreadsheet's errors, such as #DIV/0! and #N/A, start like remarks but stand for a box's number. */
static bool is_remark(const row_t *row) {
  const char *first = row->fields[0];
  if (row->count == 0 || *first != '#')
    return false;
  const char *rest = first + 1 + strspn(first + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
  bool is_error =
      strcmp(first, "#N/A") == 0 || (rest > first + 1 && (strcmp(rest, "!") == 0 || strcmp(rest, "?") == 0));
  return !is_error || row->count == 1;
}

/* libcsv counts no lines, so it is fed one at a time until the row ends. */
static mfab_status_t read_row(reader_t *reader) {
  row_t *row = &reader->row;
  struct csv_parser parser;
  mfab_status_t status = MFAB_OK;
  memset(row, 0, offsetof(row_t, fields));
  row->line = reader->line;
  (void)csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL); /* fails only for NULL */
  csv_set_delim(&parser, (unsigned char)reader->delimiter);
  csv_set_blk_size(&parser, CSV_GROWTH_BYTES);
  while (status >= 0 && !row->ended && *reader->at) {
    const char *end = reader->at + strcspn(reader->at, "\r\n");
    status = parse_line(reader, &parser, end + (*end != '\0'));
    reader->at += end[0] == '\r' && end[1] == '\n';
    reader->line++;
  }
  if (status >= 0 && !row->ended)
    row->unclosed = csv_fini(&parser, on_field, NULL, row) != 0;
  csv_free(&parser);
  if (is_remark(row))
    row->count = 0;
  return status;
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
    for (size_t rows = 0; *reader->at && rows < MOST_TITLE_ROWS;) {
      const char *start = reader->at;
      mfab_status_t status = read_row(reader);
      reader->header_fields = reader->row.total;
      if (status >= 0)
        status = take_header(reader);
      if (status != MFAB_EMPTY)
        return status;
      if (rows == 0 && looks_like_mot(&reader->row)) {
        memcpy(reader->columns, (int[COLUMNS]){0, 2, 3, 4, 5, ABSENT}, sizeof reader->columns);
        reader->mot = true;
        reader->at = start;
        reader->line = reader->row.line;
        return MFAB_OK;
      }
      rows += reader->row.count > 0;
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

static mfab_status_t read_boxes(reader_t *reader, truth_t *truth) {
  const row_t *row = &reader->row;
  mfab_status_t status = MFAB_OK;
  while (status >= 0 && *reader->at) {
    status = read_row(reader);
    if (status >= 0 && !row->unclosed && row->count > 0 && !repeats_header(reader))
      status = take_box(reader, truth);
  }
  if (status >= 0 && row->unclosed)
    return mfab_fail(MFAB_ERR_ARGUMENT, "%s, line %zu: a quote is not closed", reader->name, row->line);
  return status;
}

mfab_status_t truth_parse(const char *name, const unsigned char *bytes, size_t length, truth_t *truth) {
  reader_t reader = {.name = name};
  char *text = calloc(length + 1, 2);
  if (!text)
    return mfab_fail(MFAB_ERR_MEMORY, "out of memory for %s", name);
  mfab_status_t status = decode(name, bytes, length, text);
  if (status >= 0)
    status = find_layout(&reader, text);
  if (status >= 0)
    status = read_boxes(&reader, truth);
  free(text);
  return status < 0 ? status : check_decimal_marks(&reader);
}

#else

mfab_status_t truth_parse(const char *name, const unsigned char *bytes, size_t length, truth_t *truth) {
  (void)bytes;
  (void)length;
  (void)truth;
  return mfab_fail(
      MFAB_ERR_UNAVAILABLE,
      "%s: this build cannot read truth files, for it lacks libcsv; install libcsv-dev and build again",
      name);
}

#endif
