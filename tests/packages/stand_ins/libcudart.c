/* Stands in for the calls of the CUDA runtime that the hardware check makes, since the real one does not run on a
 * stand-in driver. Device memory is the host's. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, SOFTWARE_VALIDITY_NOT_ESTABLISHED = 103, DEVICE_TO_HOST = 2 };

static void *driver_function(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

/* With the quirk `strict-runtime`, the runtime refuses a driver whose launches are in another library than its start. */
static int is_driver_valid(void) {
    Dl_info start, launch;
    dladdr(driver_function("cuInit"), &start);
    dladdr(driver_function("cuLaunchKernel"), &launch);
    return start.dli_fbase == launch.dli_fbase || !strstr(getenv("GPULEDGER_STAND_IN_QUIRKS"), "strict-runtime");
}

int cudaMalloc(void **memory, size_t bytes) {
    *memory = malloc(bytes);
    return is_driver_valid() ? SUCCESS : SOFTWARE_VALIDITY_NOT_ESTABLISHED;
}

int cudaRuntimeGetVersion(int *version) {
    *version = 13000;
    return SUCCESS;
}

int cudaMemset(void *memory, int value, size_t bytes) {
    memset(memory, value, bytes);
    return SUCCESS;
}

int cudaMemcpy(void *to, const void *from, size_t bytes, int kind) {
    memcpy(to, from, bytes);
    return kind == DEVICE_TO_HOST ? SUCCESS : INVALID_VALUE;
}

int cudaGraphLaunch(void *graph, void *stream) {
    return ((int (*)(void *, void *))driver_function("cuGraphLaunch"))(graph, stream);
}

int cudaDeviceSynchronize(void) { return ((int (*)(void))driver_function("cuCtxSynchronize"))(); }
