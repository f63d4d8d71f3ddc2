/* What the test workloads share. They know nothing of gpuledger, and reach the driver as the CUDA runtime does.
 *
 * A workload runs until its standard input closes, and then prints how many kernels and graphs it has launched. It
 * exits with 1 as soon as the driver gives an answer that it does not expect. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef void *Handle;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    Handle stream;
    void *attributes;
    unsigned attribute_count;
} LaunchConfig;

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, DEINITIALIZED = 4, INVALID_CONTEXT = 201, NOT_READY = 600 };
enum { BLOCKING, NON_BLOCKING };
enum { LEGACY_DEFAULT_STREAM = 1, PER_THREAD_DEFAULT_STREAM };
enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum { MICROSECOND = 1000, MILLISECOND = 1000000 };

#define GRID_AND_BLOCK unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

/* Each function's name, the suffix of its export, and its parameters. */
#define FUNCTIONS(X)                                                                   \
    X(cuInit, "", (unsigned))                                                          \
    X(cuDevicePrimaryCtxRetain, "", (Handle *, int))                                   \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                                         \
    X(cuDevicePrimaryCtxReset, "_v2", (int))                                           \
    X(cuCtxCreate, "_v2", (Handle *, unsigned, int))                                   \
    X(cuCtxDestroy, "_v2", (Handle))                                                   \
    X(cuCtxSetCurrent, "", (Handle))                                                   \
    X(cuCtxGetCurrent, "", (Handle *))                                                 \
    X(cuCtxSynchronize, "", (void))                                                    \
    X(cuModuleLoadData, "", (Handle *, const void *))                                  \
    X(cuModuleGetFunction, "", (Handle *, Handle, const char *))                       \
    X(cuMemcpyDtoH, "_v2", (void *, uint64_t, size_t))                                 \
    X(cuStreamCreate, "", (Handle *, unsigned))                                        \
    X(cuStreamDestroy, "_v2", (Handle))                                                \
    X(cuStreamQuery, "", (Handle))                                                     \
    X(cuStreamSynchronize, "", (Handle))                                               \
    X(cuStreamWaitEvent, "", (Handle, Handle, unsigned))                               \
    X(cuEventCreate, "", (Handle *, unsigned))                                         \
    X(cuEventRecord, "", (Handle, Handle))                                             \
    X(cuEventSynchronize, "", (Handle))                                                \
    X(cuLaunchKernel, "", (Handle, GRID_AND_BLOCK, unsigned, Handle, void **, void **)) \
    X(cuLaunchCooperativeKernel, "", (Handle, GRID_AND_BLOCK, unsigned, Handle, void **)) \
    X(cuLaunchKernelEx, "", (const LaunchConfig *, Handle, void **, void **))          \
    X(cuStreamBeginCapture, "_v2", (Handle, int))                                      \
    X(cuStreamEndCapture, "", (Handle, Handle *))                                      \
    X(cuStreamIsCapturing, "", (Handle, int *))                                        \
    X(cuThreadExchangeStreamCaptureMode, "", (int *))                                  \
    X(cuGraphGetNodes, "", (Handle, Handle *, size_t *))                               \
    X(cuGraphInstantiateWithFlags, "", (Handle *, Handle, unsigned long long))         \
    X(cuGraphLaunch, "", (Handle, Handle))                                             \
    X(cuGraphDestroy, "", (Handle))                                                    \
    X(cuGraphExecDestroy, "", (Handle))

#define DECLARE(name, suffix, parameters) static int(*name) parameters;
FUNCTIONS(DECLARE)

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__LINE__, #condition, 0))
#define EXPECT(expected, call)                                       \
    do {                                                             \
        int status = (call);                                         \
        if (status != (expected)) fail(__LINE__, #call, status);     \
    } while (0)
#define CHECK(call) EXPECT(0, call)

static atomic_ulong launches;

static void fail(int line, const char *what, int status) {
    fprintf(stderr, "line %d: %s gave %d\n", line, what, status);
    _exit(1);
}

/* Finds every function. Like the runtime, it first asks cuGetProcAddress for itself, and uses dlsym if that fails. */
static void load_driver(int default_stream) {
    enum { VERSION = 11080 };
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) fail(__LINE__, dlerror(), 0);
    int (*look_up)(const char *, void *, int, uint64_t) = dlsym(driver, "cuGetProcAddress");
    if (look_up && look_up("cuGetProcAddress", &look_up, VERSION, 0)) look_up = NULL;

    /* A later version of cuCtxCreate has other parameters. */
#define FIND(name, suffix, parameters)                                                                   \
    if (look_up) CHECK(look_up(#name, &name, strcmp(#name, "cuCtxCreate") ? VERSION : 3020, default_stream)); \
    else name = dlsym(driver, #name suffix);
    FUNCTIONS(FIND)
}

static Handle use_gpu(int device) {
    Handle context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    return context;
}

static Handle load_kernel(const char *name) {
    Handle module, kernel;
    CHECK(cuModuleLoadData(&module, ""));
    CHECK(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

static Handle new_stream(unsigned flags) {
    Handle stream;
    CHECK(cuStreamCreate(&stream, flags));
    return stream;
}

/* The top byte of a serial number names a thread, and the rest counts that thread's kernels. */
static uint64_t next_serial(void) {
    static atomic_uint threads;
    static __thread uint64_t serial;
    if (!serial) serial = (uint64_t)(atomic_fetch_add(&threads, 1) + 1) << 24;
    launches++;
    return serial++;
}

/* Launches a kernel that is not counted, because it is captured or is meant to fail. */
static int try_launch(Handle kernel, uint64_t duration_ns, Handle stream) {
    uint64_t serial = 0;
    return cuLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, stream, (void *[]){&duration_ns, &serial}, NULL);
}

static void launch_grid(Handle kernel, unsigned blocks, uint64_t duration_ns, Handle stream) {
    uint64_t serial = next_serial();
    CHECK(cuLaunchKernel(kernel, blocks, 1, 1, 128, 1, 1, 0, stream, (void *[]){&duration_ns, &serial}, NULL));
}

static void launch(Handle kernel, uint64_t duration_ns, Handle stream) {
    launch_grid(kernel, 132, duration_ns, stream);
}

static void launch_graph(Handle graph, Handle stream) {
    CHECK(cuGraphLaunch(graph, stream));
    launches++;
}

static void sleep_ms(long milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * MILLISECOND};
    while (nanosleep(&left, &left)) continue;
}

static int should_go_on(void) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, 0) != 1;
}

static int report(void) {
    printf("%lu\n", launches);
    return 0;
}
