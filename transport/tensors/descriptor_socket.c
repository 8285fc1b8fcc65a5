#include "transport/tensors/descriptor_socket.h"
#include "local/error.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef union control {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(MFAB_MOST_DESCRIPTORS * sizeof(int))];
} control_t;

/* The leading zero makes the name abstract, so a kill leaves nothing behind. */
static socklen_t address_of(const mfab_socket_name_t *name, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0mailfab-"};
  char *end = address->sun_path + 1 + strlen(address->sun_path + 1);
  for (size_t i = 0; i < sizeof name->bytes; i++, end += 2)
    (void)snprintf(end, 3, "%02x", name->bytes[i]);
  return (socklen_t)(end - (char *)address);
}

mfab_status_t mfab_descriptor_socket_open(int *made, mfab_socket_name_t *name) {
  struct sockaddr_un address;
  *made = -1;
  if (getrandom(name->bytes, sizeof name->bytes, 0) != sizeof name->bytes)
    return mfab_fail_system("getrandom");
  socklen_t length = address_of(name, &address);
  *made = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (*made >= 0 && bind(*made, (struct sockaddr *)&address, length) == 0)
    return MFAB_OK;
  mfab_status_t status = mfab_fail_system("opening a socket for descriptors");
  mfab_descriptor_socket_close(made);
  return status;
}

mfab_status_t mfab_descriptor_socket_connect(int socket, const mfab_socket_name_t *peer) {
  struct sockaddr_un address;
  socklen_t length = address_of(peer, &address);
  if (connect(socket, (struct sockaddr *)&address, length) != 0)
    return mfab_fail_system("connecting a socket for descriptors");
  /* Whatever came before now is a stranger's. The kernel closes its descriptors. */
  while (recv(socket, NULL, 0, 0) >= 0) {
  }
  return MFAB_OK;
}

void mfab_descriptor_socket_close(int *socket) {
  mfab_descriptors_close(socket, *socket >= 0);
  *socket = -1;
}

mfab_status_t mfab_descriptors_send(int socket, const int *descriptors, size_t count) {
  char byte = 0;
  control_t control;
  memset(&control, 0, sizeof control);
  control.header.cmsg_level = SOL_SOCKET;
  control.header.cmsg_type = SCM_RIGHTS;
  control.header.cmsg_len = CMSG_LEN(count * sizeof *descriptors);
  memcpy(control.bytes + CMSG_LEN(0), descriptors, count * sizeof *descriptors);
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = CMSG_SPACE(count * sizeof *descriptors)};
  return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? mfab_fail_system("sending descriptors") : MFAB_OK;
}

mfab_status_t mfab_descriptors_receive(int socket, int *descriptors, size_t count) {
  char byte = 0;
  control_t control;
  int came[MFAB_MOST_DESCRIPTORS];
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0)
    return mfab_fail_system("receiving descriptors");
  bool has_any = CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS;
  size_t came_count = has_any ? (control.header.cmsg_len - CMSG_LEN(0)) / sizeof *came : 0;
  memcpy(came, control.bytes + CMSG_LEN(0), came_count * sizeof *came);
  if (came_count != count) {
    mfab_descriptors_close(came, came_count);
    return mfab_fail(MFAB_ERR_SYSTEM, "%zu descriptors came of %zu", came_count, count);
  }
  memcpy(descriptors, came, count * sizeof *came);
  return MFAB_OK;
}

void mfab_descriptors_close(const int *descriptors, size_t count) {
  for (size_t i = 0; i < count; i++)
    (void)close(descriptors[i]); /* nothing was written through it */
}
