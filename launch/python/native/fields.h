/* Option and statistics structs cross to Python as dicts, by tables of their fields. */
#ifndef MFAB_PYTHON_FIELDS_H
#define MFAB_PYTHON_FIELDS_H

#include "native.h"

typedef enum field_type {
  FIELD_BOOL,
  FIELD_I32,
  FIELD_U32, /* enumerations too */
  FIELD_U64,
  FIELD_FLOAT,
  FIELD_DOUBLE,
  FIELD_TEXT,   /* an array of char */
  FIELD_STRING, /* a pointer to text; one that is set points into the dict's bytes */
  FIELD_ADDRESS,
} field_type_t;

/* A table ends with a row of zeros. */
typedef struct field {
  const char *name;
  size_t offset;
  field_type_t type;
} field_t;

/* clang-format off */
#define FIELD_AS(name, type, member)                                                                         \
  {name, offsetof(type, member),                                                                             \
   _Generic(((type *)0)->member, bool: FIELD_BOOL, int32_t: FIELD_I32, uint32_t: FIELD_U32,                  \
            uint64_t: FIELD_U64, float: FIELD_FLOAT, double: FIELD_DOUBLE, char *: FIELD_TEXT,               \
            const char *: FIELD_STRING, void *: FIELD_ADDRESS, const void *: FIELD_ADDRESS,                  \
            const uint8_t *: FIELD_ADDRESS)}
/* clang-format on */
#define FIELD(type, member) FIELD_AS(#member, type, member)

PyObject *fields_to_dict(const field_t *fields, const void *from);
/* A list of dicts, for an array of structs. */
PyObject *fields_to_list(const field_t *fields, const void *from, size_t bytes, size_t count);

/* Leaves the fields alone that the dict lacks, or has as None. */
bool fields_from_dict(const field_t *fields, PyObject *dict, void *to);
/* A new array of structs, which the caller frees, for a list of dicts. */
void *fields_from_list(const field_t *fields, PyObject *list, size_t bytes, uint32_t *count);

#endif
