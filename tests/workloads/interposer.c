/* Another library that counts launches. It appends a byte to the file that INTERPOSER_LOG names for each.
 *
 * It can be preloaded, and then hooks dlsym as HAMi-core does. It can also take the driver's name as XSched does, and
 * is then linked with the driver under another name. Either way it hooks cuGetProcAddress. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static void *real_dlsym(void *library, const char *name) {
    void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return find(library, name);
}

static void *next(const char *name) {
    return real_dlsym(dlopen(NEXT_LIBRARY, RTLD_NOW), name);
}

int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    static int log;
    if (!log) log = open(getenv("INTERPOSER_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (write(log, ".", 1) != 1) abort();
    __typeof__(cuLaunchKernel) *launch = next("cuLaunchKernel");
    return launch(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters, extra);
}

int cuGetProcAddress(const char *name, void **address, int version, uint64_t flags) {
    __typeof__(cuGetProcAddress) *look_up = next("cuGetProcAddress");
    int status = look_up(name, address, version, flags);
    if (!strcmp(name, "cuLaunchKernel")) *address = cuLaunchKernel;
    if (!strcmp(name, "cuGetProcAddress") && version < 12000) *address = cuGetProcAddress;
    return status;
}

#ifdef HOOKS_DLSYM
void *dlsym(void *library, const char *name) {
    if (!strcmp(name, "cuLaunchKernel")) return cuLaunchKernel;
    if (!strcmp(name, "cuGetProcAddress")) return cuGetProcAddress;
    return real_dlsym(library, name);
}
#endif
