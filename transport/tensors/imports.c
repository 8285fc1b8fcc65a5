#include "transport/tensors/imports.h"
#include "local/device/memory.h"
#include "local/focus/borrowed.h"
#include "transport/tensors/disposal.h"
#include "transport/tensors/wire.h"

#include <stdlib.h>

typedef struct import {
  uint64_t generation; /* 0 for a free slot */
  void *memory;        /* null once a part of it could not be mapped */
  uint64_t bytes;
  uint64_t heard_bytes;
} import_t;

typedef struct lender {
  import_t *slots; /* made at its first word */
  int socket;
} lender_t;

struct mfab_imports {
  mfab_mesh_t *mesh;
  lender_t *lenders;
  mfab_disposal_t disposal;
};

static mfab_status_t answer(const mfab_imports_t *imports, int peer, mfab_wire_import_t message) {
  return mfab_group_send(imports->mesh->group, peer, MFAB_MESSAGE_IMPORT, &message, sizeof message);
}

static mfab_status_t unmap(mfab_imports_t *imports, import_t *import) {
  mfab_device_t *device = imports->mesh->device;
  void *memory = import->memory;
  import->memory = NULL;
  if (memory && import->heard_bytes == import->bytes)
    mfab_borrowed_remove(device->borrowed, memory);
  return mfab_disposal_unmap(&imports->disposal, memory);
}

/* The whole export has been heard. */
static mfab_status_t finish(const mfab_imports_t *imports, int peer, uint32_t slot) {
  import_t *import = &imports->lenders[peer].slots[slot];
  mfab_wire_import_t message = {
      .slot = slot, .done = import->memory != NULL, .generation = import->generation};
  mfab_status_t status = MFAB_OK;
  if (import->memory)
    status = mfab_borrowed_add(imports->mesh->device->borrowed, import->memory, import->bytes);
  else
    *import = (import_t){0};
  return status < 0 ? status : answer(imports, peer, message);
}

static mfab_status_t hear_whole(const mfab_imports_t *imports, int peer, const mfab_wire_export_t *offer) {
  import_t *import = &imports->lenders[peer].slots[offer->slot];
  if (import->generation != 0 || offer->share.offset != 0 || offer->share.allocation_bytes != offer->bytes)
    return mfab_fail_malformed(peer, "an export is offered twice, or is not its allocation");
  *import = (import_t){offer->generation, NULL, offer->bytes, offer->bytes};
  mfab_status_t status = mfab_memory_map(imports->mesh->device, &offer->share, &import->memory);
  return status < 0 ? status : finish(imports, peer, offer->slot);
}

/* Takes the chunks' descriptors from the socket whatever happens, since later chunks' lie behind them. */
static mfab_status_t map_chunks(mfab_imports_t *imports, int peer, import_t *import,
                                const mfab_chunk_share_t *chunks, size_t count) {
  int descriptors[MFAB_MOST_DESCRIPTORS];
  size_t descriptor_count = 0;
  for (size_t i = 0; i < count; i++)
    descriptor_count += chunks[i].descriptor >= 0;
  if (descriptor_count > 0 &&
      mfab_descriptors_receive(imports->lenders[peer].socket, descriptors, descriptor_count) < 0)
    return unmap(imports, import);
  mfab_status_t status = MFAB_OK;
  for (size_t i = 0, used = 0; import->memory && i < count; i++) {
    mfab_chunk_share_t chunk = chunks[i];
    if (chunk.descriptor >= 0)
      chunk.descriptor = descriptors[used++];
    if (mfab_memory_map_chunk(imports->mesh->device, import->memory, &chunk) < 0)
      status = unmap(imports, import);
  }
  mfab_descriptors_close(descriptors, descriptor_count);
  return status;
}

static mfab_status_t hear_chunks(mfab_imports_t *imports, int peer, const mfab_wire_export_t *offer,
                                 size_t count) {
  import_t *import = &imports->lenders[peer].slots[offer->slot];
  const mfab_chunk_share_t *chunks = (const mfab_chunk_share_t *)(offer + 1);
  bool is_first = import->generation == 0;
  bool follows = is_first || (import->generation == offer->generation && import->bytes == offer->bytes);
  uint64_t end = import->heard_bytes;
  for (size_t i = 0; follows && i < count; i++) {
    follows = chunks[i].bytes > 0 && chunks[i].bytes <= offer->bytes - end;
    end += chunks[i].bytes;
  }
  if (!follows || offer->offset != import->heard_bytes || !imports->mesh->device->ops.foreign)
    return mfab_fail_malformed(peer, "the chunks of an export do not fit together");
  mfab_status_t status = MFAB_OK;
  if (is_first) {
    *import = (import_t){.generation = offer->generation, .bytes = offer->bytes};
    status = mfab_memory_reserve(imports->mesh->device, offer->bytes, &import->memory);
  }
  if (status >= 0)
    status = map_chunks(imports, peer, import, chunks, count);
  import->heard_bytes = end;
  return status < 0 || end < import->bytes ? status : finish(imports, peer, offer->slot);
}

static mfab_status_t hear_socket(const mfab_imports_t *imports, int peer, const mfab_socket_name_t *theirs) {
  int *socket = &imports->lenders[peer].socket;
  mfab_wire_import_t message = {.slot = MFAB_SOCKET_SLOT};
  if (*socket >= 0 || !imports->mesh->device->ops.foreign)
    return mfab_fail_malformed(peer, "it asks for a socket out of turn");
  message.done = mfab_descriptor_socket_open(socket, &message.socket) >= 0 &&
                 mfab_descriptor_socket_connect(*socket, theirs) >= 0;
  if (!message.done)
    mfab_descriptor_socket_close(socket);
  return answer(imports, peer, message);
}

static bool is_in_range(const mfab_wire_export_t *message, size_t bytes) {
  if (bytes < sizeof *message || bytes > sizeof(mfab_wire_chunks_t) || message->word > MFAB_EXPORT_SOCKET ||
      message->slot >= MFAB_MOST_EXPORTS)
    return false;
  size_t rest = bytes - sizeof *message;
  bool names_export = message->generation != 0 && message->bytes > 0;
  return (message->word == MFAB_EXPORT_SOCKET || names_export) && rest % sizeof(mfab_chunk_share_t) == 0 &&
         (rest > 0) == (message->word == MFAB_EXPORT_CHUNKS);
}

static mfab_status_t hear(void *context, int peer, const void *body, size_t bytes) {
  mfab_imports_t *imports = context;
  const mfab_wire_export_t *message = body;
  lender_t *lender = &imports->lenders[peer];
  if (!is_in_range(message, bytes) || peer == imports->mesh->rank ||
      !mfab_link_is_mapped(&imports->mesh->links[peer]))
    return mfab_fail_malformed(peer, "its word on an export is out of range");
  if (!lender->slots)
    lender->slots = calloc(MFAB_MOST_EXPORTS, sizeof *lender->slots);
  if (!lender->slots)
    return mfab_fail_memory("a peer's exports");
  if (message->word == MFAB_EXPORT_WHOLE)
    return hear_whole(imports, peer, message);
  if (message->word == MFAB_EXPORT_CHUNKS)
    return hear_chunks(imports, peer, message, (bytes - sizeof *message) / sizeof(mfab_chunk_share_t));
  if (message->word == MFAB_EXPORT_SOCKET)
    return hear_socket(imports, peer, &message->socket);
  mfab_status_t status = unmap(imports, &lender->slots[message->slot]);
  lender->slots[message->slot] = (import_t){0};
  return status;
}

mfab_status_t mfab_imports_open(mfab_mesh_t *mesh, mfab_imports_t **imports) {
  mfab_imports_t *made = *imports = calloc(1, sizeof *made);
  if (!made)
    return mfab_fail_memory("the peers' exports");
  *made = (mfab_imports_t){.mesh = mesh, .lenders = calloc((size_t)mesh->size, sizeof *made->lenders)};
  mfab_disposal_open(&made->disposal, mesh->device);
  if (!made->lenders)
    return mfab_fail_memory("the peers' exports");
  for (int peer = 0; peer < mesh->size; peer++)
    made->lenders[peer].socket = -1;
  mfab_group_listen(mesh->group, MFAB_MESSAGE_EXPORT, hear, made);
  return MFAB_OK;
}

mfab_status_t mfab_imports_forget(mfab_imports_t *imports, int peer) {
  lender_t *lender = &imports->lenders[peer];
  mfab_status_t status = MFAB_OK;
  for (uint32_t slot = 0; lender->slots && slot < MFAB_MOST_EXPORTS; slot++)
    status = mfab_first_error(status, unmap(imports, &lender->slots[slot]));
  free(lender->slots);
  lender->slots = NULL;
  mfab_descriptor_socket_close(&lender->socket);
  return status;
}

mfab_status_t mfab_imports_vacate(mfab_imports_t *imports, int peer, mfab_fifo_t *remains) {
  import_t *slots = imports->lenders[peer].slots;
  for (import_t *import = slots; slots && import < slots + MFAB_MOST_EXPORTS; import++) {
    const void *borrowed = import->heard_bytes == import->bytes ? import->memory : NULL;
    mfab_status_t status = mfab_remains_add(remains, (mfab_remnant_t){import->memory, borrowed, true});
    if (status < 0)
      return status;
    import->memory = NULL;
  }
  return mfab_imports_forget(imports, peer);
}

mfab_status_t mfab_imports_close(mfab_imports_t *imports) {
  mfab_status_t status = MFAB_OK;
  mfab_group_listen(imports->mesh->group, MFAB_MESSAGE_EXPORT, NULL, NULL);
  for (int peer = 0; imports->lenders && peer < imports->mesh->size; peer++)
    status = mfab_first_error(status, mfab_imports_forget(imports, peer));
  status = mfab_first_error(status, mfab_disposal_close(&imports->disposal));
  free(imports->lenders);
  free(imports);
  return status;
}

unsigned char *mfab_imports_find(const mfab_imports_t *imports, int peer, uint32_t slot, uint64_t generation,
                                 size_t *bytes) {
  const lender_t *lender = &imports->lenders[peer];
  const import_t *import = lender->slots && slot < MFAB_MOST_EXPORTS ? &lender->slots[slot] : NULL;
  if (!import || import->generation != generation || import->heard_bytes < import->bytes)
    return NULL;
  *bytes = import->bytes;
  return import->memory;
}
