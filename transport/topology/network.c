#include "transport/topology/network.h"

#include <arpa/inet.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The number that starts the file, or 0. */
static double read_number(const char *folder, const char *name) {
  char path[PATH_MAX];
  char text[32] = "";
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file)
    return 0;
  double number = fgets(text, sizeof text, file) ? strtod(text, NULL) : 0;
  (void)fclose(file); /* nothing was written */
  return number;
}

/* The folder is that of an interface's hardware. Bridges and veths have none, and make up their speeds. */
static double ethernet_bits_per_s(char *hardware) {
  *strrchr(hardware, '/') = '\0';
  return read_number(hardware, "speed") * 1e6;
}

static double infiniband_bits_per_s(char *port) {
  enum { ACTIVE = 4 };
  return read_number(port, "state") == ACTIVE ? read_number(port, "rate") * 1e9 : 0;
}

static double fastest_of(const char *classes, const char *pattern, double (*bits_per_s)(char *path)) {
  char paths[PATH_MAX];
  glob_t found = {0};
  double fastest = 0;
  (void)snprintf(paths, sizeof paths, "%s/%s", classes, pattern);
  bool any = glob(paths, GLOB_NOSORT, NULL, &found) == 0;
  for (size_t i = 0; any && i < found.gl_pathc; i++) {
    double rate = bits_per_s(found.gl_pathv[i]);
    fastest = rate > fastest ? rate : fastest;
  }
  globfree(&found);
  return fastest;
}

uint64_t mfab_fastest_network(const char *classes) {
  double ethernet = fastest_of(classes, "net/*/device", ethernet_bits_per_s);
  double infiniband = fastest_of(classes, "infiniband/*/ports/*", infiniband_bits_per_s);
  return (uint64_t)((ethernet > infiniband ? ethernet : infiniband) / 8);
}

/* Lists the interfaces that MPI's TCP transport would try, and returns how many they are. */
static int list_interfaces(char *list, size_t bytes) {
  struct ifaddrs *all = NULL;
  int count = 0;
  if (getifaddrs(&all) != 0)
    return 0;
  for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
    char address[INET_ADDRSTRLEN];
    if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET ||
        (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        !inet_ntop(AF_INET, &((const struct sockaddr_in *)each->ifa_addr)->sin_addr, address, sizeof address))
      continue;
    (void)snprintf(list + strlen(list), bytes - strlen(list), "%s%s %s", count > 0 ? ", " : "",
                   each->ifa_name, address);
    count++;
  }
  freeifaddrs(all);
  return count;
}

mfab_status_t mfab_explain_open_timeout(mfab_status_t status) {
  char list[256] = "";
  if (status != MFAB_ERR_TIMEOUT || getenv("OMPI_MCA_btl_tcp_if_include") ||
      list_interfaces(list, sizeof list) < 2)
    return status;
  return mfab_fail(status,
                   "%s. This host has several interfaces (%s), and MPI may be trying one that leads nowhere; "
                   "name the right one with mpirun --mca btl_tcp_if_include NAME",
                   mfab_last_error(), list);
}
