/* Pools. */
#include "call.h"
#include "tensor.h"

/* A fabric destroys its own pools. */
static mfab_status_t destroy(node_t *node) {
  return node->fabric ? MFAB_OK : mfab_pool_destroy(node->pointer);
}

const kind_t pool_kind = {"pool", destroy, .close_phase = CLOSE_POOLS};
NODE_CONVERTER(pool)

NATIVE(pool_create) {
  node_t *device;
  uint64_t bytes;
  uint32_t blocks;
  mfab_pool_t *pool = NULL;
  if (!PyArg_ParseTuple(arguments, "O&O&O&", to_device, &device, to_u64, &bytes, to_u32, &blocks))
    return NULL;
  bool made = device->fabric
                  ? CALL(device->fabric, CALL_WAITS,
                         mfab_fabric_create_pool(device->fabric->pointer, bytes, blocks, &pool))
                  : CALL(device, CALL_WAITS, mfab_pool_create(device->pointer, bytes, blocks, &pool));
  return end_with(made ? node_wrap(&pool_kind, pool, device, NULL) : NULL);
}

NATIVE(pool_acquire) {
  node_t *pool;
  uint64_t block_bytes;
  PyObject *shape;
  PyObject *dtype;
  PyObject *given;
  mfab_lease_t lease = {0};
  mfab_tensor_t *dense = &lease.item.tensor;
  stream_t stream;
  run_deferred(); /* a block whose last view is gone comes back here */
  if (!PyArg_ParseTuple(arguments, "O&O&OUO", to_pool, &pool, to_u64, &block_bytes, &shape, &dtype, &given) ||
      !tensor_read_shape(shape, dtype, dense))
    return NULL;
  if (tensor_bytes(dense) > block_bytes)
    return RAISE(MFAB_ERR_ARGUMENT, "the tensor needs %llu bytes, and the pool's blocks have %llu",
                 (unsigned long long)tensor_bytes(dense), (unsigned long long)block_bytes);
  if (!stream_choose(pool, given, &stream))
    return NULL;
  PyObject *block = NULL;
  if (CALL(pool, CALL_QUICK, mfab_pool_try_acquire(pool->pointer, &dense->data, stream.handle)))
    block = dense->data ? (PyObject *)loan_new(block_type, pool, &lease, stream) : Py_NewRef(Py_None);
  stream_drop(stream);
  return block;
}

NATIVE(pool_available) {
  node_t *pool;
  run_deferred();
  if (!PyArg_ParseTuple(arguments, "O&", to_pool, &pool) || !CALL(pool, CALL_QUICK, MFAB_OK))
    return NULL;
  return PyLong_FromUnsignedLong(mfab_pool_available(pool->pointer));
}

PyMethodDef pool_functions[] = {EXPORT(pool_create), EXPORT(pool_acquire), EXPORT(pool_available), {0}};
