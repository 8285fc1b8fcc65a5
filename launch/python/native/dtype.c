/* The names of dtypes, as the frameworks spell them. */
#include "tensor.h"

static const struct {
  const char *name;
  mfab_dtype_t dtype;
} dtypes[] = {
    {"bool", {MFAB_DTYPE_BOOL, 8, 1}},
    {"int8", {MFAB_DTYPE_INT, 8, 1}},
    {"int16", {MFAB_DTYPE_INT, 16, 1}},
    {"int32", {MFAB_DTYPE_INT, 32, 1}},
    {"int64", {MFAB_DTYPE_INT, 64, 1}},
    {"uint8", {MFAB_DTYPE_UINT, 8, 1}},
    {"uint16", {MFAB_DTYPE_UINT, 16, 1}},
    {"uint32", {MFAB_DTYPE_UINT, 32, 1}},
    {"uint64", {MFAB_DTYPE_UINT, 64, 1}},
    {"float16", {MFAB_DTYPE_FLOAT, 16, 1}},
    {"float32", {MFAB_DTYPE_FLOAT, 32, 1}},
    {"float64", {MFAB_DTYPE_FLOAT, 64, 1}},
    {"bfloat16", {MFAB_DTYPE_BFLOAT, 16, 1}},
    {"complex32", {MFAB_DTYPE_COMPLEX, 32, 1}},
    {"complex64", {MFAB_DTYPE_COMPLEX, 64, 1}},
    {"complex128", {MFAB_DTYPE_COMPLEX, 128, 1}},
    {"float8_e3m4", {7, 8, 1}},
    {"float8_e4m3", {8, 8, 1}},
    {"float8_e4m3b11fnuz", {9, 8, 1}},
    {"float8_e4m3fn", {MFAB_DTYPE_FLOAT8_E4M3FN, 8, 1}},
    {"float8_e4m3fnuz", {11, 8, 1}},
    {"float8_e5m2", {MFAB_DTYPE_FLOAT8_E5M2, 8, 1}},
    {"float8_e5m2fnuz", {13, 8, 1}},
    {"float8_e8m0fnu", {14, 8, 1}},
    {"float6_e2m3fn", {15, 6, 1}},
    {"float6_e3m2fn", {16, 6, 1}},
    {"float4_e2m1fn", {MFAB_DTYPE_FLOAT4_E2M1FN, 4, 1}},
    {"float4_e2m1fn_x2", {MFAB_DTYPE_FLOAT4_E2M1FN, 4, 2}},
};

enum { DTYPES = sizeof dtypes / sizeof *dtypes };

PyObject *dtype_name(mfab_dtype_t dtype) {
  for (size_t i = 0; i < DTYPES; i++)
    if (memcmp(&dtypes[i].dtype, &dtype, sizeof dtype) == 0)
      return PyUnicode_FromString(dtypes[i].name);
  return PyUnicode_FromFormat("code%u_bits%u_x%u", dtype.code, dtype.bits, dtype.lanes);
}

bool dtype_read(PyObject *name, mfab_dtype_t *dtype) {
  const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
  for (size_t i = 0; text && i < DTYPES; i++)
    if (strcmp(dtypes[i].name, text) == 0) {
      *dtype = dtypes[i].dtype;
      return true;
    }
  return text && REFUSE("there is no dtype \"%.64s\"; use a name such as float32 or bfloat16", text);
}

bool dtype_of_format(const char *format, size_t bytes, mfab_dtype_t *dtype) {
  static const struct {
    const char *letters;
    uint8_t code;
  } classes[] = {{"bhilqn", MFAB_DTYPE_INT},
                 {"BHILQNc", MFAB_DTYPE_UINT},
                 {"efd", MFAB_DTYPE_FLOAT},
                 {"?", MFAB_DTYPE_BOOL}};
  format += *format && strchr("@=<", *format);
  *dtype = (mfab_dtype_t){MFAB_DTYPE_COMPLEX, (uint8_t)(bytes * 8), 1};
  if (strcmp(format, "Zf") == 0 || strcmp(format, "Zd") == 0)
    return true;
  for (size_t i = 0; strlen(format) == 1 && i < sizeof classes / sizeof *classes; i++)
    if (strchr(classes[i].letters, *format)) {
      dtype->code = classes[i].code;
      return true;
    }
  return false;
}
