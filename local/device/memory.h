/* A peer's memory, mapped so that mfab_memory_hold can keep it. Call within the device's scope. */
#ifndef MFAB_LOCAL_MEMORY_H
#define MFAB_LOCAL_MEMORY_H

#include "local/device/backend.h"

/* MFAB_EMPTY when the backend cannot map it. */
mfab_status_t mfab_memory_map(mfab_device_t *device, const mfab_share_t *share, void **memory);
/* A range for a peer's chunks, which are then mapped in order. MFAB_EMPTY when the backend has none. */
mfab_status_t mfab_memory_reserve(mfab_device_t *device, size_t bytes, void **memory);
mfab_status_t mfab_memory_map_chunk(mfab_device_t *device, void *reserved, const mfab_chunk_share_t *share);
/* Takes what mfab_memory_map or mfab_memory_reserve gave, or NULL. */
mfab_status_t mfab_memory_unmap(mfab_device_t *device, void *memory);

/* Whether `address` lies in a peer's memory that this device has mapped. */
bool mfab_memory_is_mapped(mfab_device_t *device, const void *address);

/* Frees the device once it is closed and nothing of it is held. */
void mfab_device_drop(mfab_device_t *device);

#endif
