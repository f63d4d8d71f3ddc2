/* Starts NVIDIA's CUDA runtime, and prints each look-up that it makes in the driver and then the results of its calls.
 *
 * It is linked with the runtime and with -rdynamic. It stands between the runtime and whichever libcuda.so.1 that
 * finds, so it sees the answers that the runtime would get. Each line has a question, a tab, the file in which the
 * answer lies, a tab, and the answer's name there. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

int cudaGetDeviceCount(int *);
int cudaDriverGetVersion(int *);
int cudaDeviceSynchronize(void);

static int (*next_v1)(const char *, void **, int, uint64_t);
static int (*next_v2)(const char *, void **, int, uint64_t, int *);
static void note(const char *name, void **address, int version, uint64_t flags, int status);

static int look_up_v1(const char *name, void **address, int version, uint64_t flags) {
    int status = next_v1(name, address, version, flags);
    note(name, address, version, flags, status);
    return status;
}

static int look_up_v2(const char *name, void **address, int version, uint64_t flags, int *reason) {
    int status = next_v2(name, address, version, flags, reason);
    note(name, address, version, flags, status);
    return status;
}

/* Later look-ups go to `function`, just as they would without this program in between. */
static void *watch(void *function, int is_v2) {
    if (!function) return NULL;
    if (is_v2) next_v2 = function;
    else next_v1 = function;
    return is_v2 ? (void *)look_up_v2 : (void *)look_up_v1;
}

static void note(const char *name, void **address, int version, uint64_t flags, int status) {
    Dl_info answer = {0};
    if (!status && *address) dladdr(*address, &answer);
    printf("%s %d %lu gives %d\t", name, version, flags, status);
    printf("%s\t%s\n", answer.dli_fname ?: "", answer.dli_sname ?: "");
    if (!status && !strcmp(name, "cuGetProcAddress")) *address = watch(*address, version >= 12000);
}

void *dlsym(void *library, const char *name) {
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    void *function = real_dlsym(library, name);
    if (!strcmp(name, "cuGetProcAddress")) return watch(function, 0);
    if (!strcmp(name, "cuGetProcAddress_v2")) return watch(function, 1);
    return function;
}

int main(void) {
    int devices = 0;
    int version = 0;
    int status = cudaGetDeviceCount(&devices);
    printf("cudaGetDeviceCount gives %d and %d\t\t\n", status, devices);
    status = cudaDriverGetVersion(&version);
    printf("cudaDriverGetVersion gives %d and %d\t\t\n", status, version);
    printf("cudaDeviceSynchronize gives %d\t\t\n", cudaDeviceSynchronize());
}
