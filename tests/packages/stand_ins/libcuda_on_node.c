/* Puts the stand-in libcuda of tests/stand-ins/cuda on a simulated node. This library is loaded in front of it, and adds
 * memory and the quirks that GPULEDGER_STAND_IN_QUIRKS lists. It tells the socket that GPULEDGER_STAND_IN_CUDA names what
 * a GPU would see, and simulated_gpu.py puts that into the stand-in NVML. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

/* This is the function of the same name in the library behind this one. */
#define BEHIND(function) ({ static __typeof__(&function) next; next ? next : (next = dlsym(RTLD_NEXT, #function)); })

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

static int gpu = -1;
static int has_short_kernels, has_slow_contexts, has_extra_nodes, has_nccl_names;

/* Waits until the line that was just written has taken effect. */
static int answer(void) {
    unsigned char code;
    return read(gpu, &code, 1) == 1 ? code : NO_DEVICE;
}

int cuInit(unsigned flags) {
    const char *quirks = getenv("GPULEDGER_STAND_IN_QUIRKS");
    has_short_kernels = !!strstr(quirks, "short-kernels");
    has_slow_contexts = !!strstr(quirks, "slow-contexts");
    has_extra_nodes = !!strstr(quirks, "extra-nodes");
    has_nccl_names = !!strstr(quirks, "nccl-names");

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("GPULEDGER_STAND_IN_CUDA"));
    gpu = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(gpu, (struct sockaddr *)&address, sizeof address)) return NO_DEVICE;
    dprintf(gpu, "init %d %d %s %s\n", getpid(), gettid(), getenv("CUDA_VISIBLE_DEVICES"), getenv("CUDA_MPS_PIPE_DIRECTORY"));
    return answer() ?: BEHIND(cuInit)(flags);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const int multiprocessor_count = 16;
    *value = 132;
    return attribute == multiprocessor_count && !device ? SUCCESS : INVALID_VALUE;
}

/* The library behind takes a lock and makes a system call for this, which would count as the shim's cost. */
static __thread void *current_context;

int cuCtxSetCurrent(void *context) {
    int status = BEHIND(cuCtxSetCurrent)(context);
    if (!status) current_context = context;
    return status;
}

int cuCtxGetCurrent(void **context) {
    if (has_slow_contexts) usleep(1);
    *context = current_context;
    return SUCCESS;
}

static int allocate(const char *kind, uint64_t *pointer, size_t bytes) {
    if (!current_context) return INVALID_CONTEXT;
    *pointer = 1 << 20;
    dprintf(gpu, "%s %zu\n", kind, bytes);
    return answer();
}

int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) { return allocate("allocate", pointer, bytes); }

/* Managed memory is on the GPU only once it has been used there. */
int cuMemAllocManaged(uint64_t *pointer, size_t bytes, unsigned flags) {
    return bytes && flags == 1 ? allocate("managed", pointer, 0) : INVALID_VALUE;
}

int cuMemPrefetchAsync(void) { return INVALID_VALUE; }

int cuMemsetD8_v2(uint64_t pointer, __attribute__((unused)) unsigned char value, size_t bytes) {
    return allocate("managed", &pointer, bytes);
}

static const char *ptx;

int cuModuleLoadData(void **module, const char *image) {
    ptx = strdup(image);
    return BEHIND(cuModuleLoadData)(module, image);
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!ptx || !strstr(ptx, entry)) return NOT_FOUND;
    return BEHIND(cuModuleGetFunction)(function, module, has_nccl_names ? "ncclDevKernel_Generic" : name);
}

/* The kernel's first parameter is how many nanoseconds it runs for. Only the steady loads of the default stream show in
 * NVML. With short kernels it shows them at their full length, and a busy machine's delays do not slow the load. */
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    uint64_t kernel_ns = *(uint64_t *)parameters[0];
    if (!stream) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        dprintf(gpu, "launch %f %f\n", now.tv_sec + now.tv_nsec / 1e9, kernel_ns / 1e9);
        if (has_short_kernels) kernel_ns /= 4;
    }
    void *passed[] = {&kernel_ns, parameters[1]};
    return BEHIND(cuLaunchKernel)(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, passed, extra);
}

int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
    int status = BEHIND(cuGraphGetNodes)(graph, nodes, count);
    if (!status) *count += has_extra_nodes;
    return status;
}
