/* Passes file descriptors to one other process on this host, by a datagram socket with a random abstract
 * name. Once connected it hears that process only. pidfd_getfd would need the right to trace the peer, which
 * Ubuntu and Docker deny. No call waits. */
#ifndef MFAB_TRANSPORT_DESCRIPTOR_SOCKET_H
#define MFAB_TRANSPORT_DESCRIPTOR_SOCKET_H

#include <mailfab/status.h>

enum { MFAB_MOST_DESCRIPTORS = 32 };

typedef struct mfab_socket_name {
  unsigned char bytes[16];
} mfab_socket_name_t;

/* The socket is -1 after an error, and after a close. */
mfab_status_t mfab_descriptor_socket_open(int *made, mfab_socket_name_t *name);
mfab_status_t mfab_descriptor_socket_connect(int socket, const mfab_socket_name_t *peer);
void mfab_descriptor_socket_close(int *socket);

/* The descriptors have arrived when this returns, and stay the caller's. */
mfab_status_t mfab_descriptors_send(int socket, const int *descriptors, size_t count);
/* Takes what one send brought, which must be `count`. They are the caller's, unless it fails. */
mfab_status_t mfab_descriptors_receive(int socket, int *descriptors, size_t count);
void mfab_descriptors_close(const int *descriptors, size_t count);

#endif
