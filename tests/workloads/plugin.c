/* A library that is linked with the driver and calls it by name, as NCCL or a Python extension may be. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stddef.h>

int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *);
int cuModuleLoadData(void **, const void *);
int cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
int cuCtxSynchronize(void);

/* Launches one kernel and waits for it. Returns 0 if all went well. */
int step(uint64_t serial) {
    static void *context, *module, *kernel;
    if (!kernel && (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
                    cuModuleLoadData(&module, "") || cuModuleGetFunction(&kernel, module, "layer"))) {
        return 1;
    }
    uint64_t duration_ns = 5000000;
    return cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, NULL, (void *[]){&duration_ns, &serial}, NULL) ||
           cuCtxSynchronize();
}

/* The C library works out what is "next" from its caller's address, which a hook of dlsym can spoil. */
int finds_next_function(void) {
    return dlsym(RTLD_NEXT, "step") == NULL && dlsym(RTLD_NEXT, "cuInit") == (void *)cuInit;
}
