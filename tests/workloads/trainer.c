/* Trains in a closed loop: it launches a step of kernels, waits for them, and starts again.
 *
 * Usage: trainer [-k KERNELS_IN_A_STEP] [-u MICROSECONDS_OF_A_KERNEL] [-b BLOCKS] [-s STEPS] [-n KERNEL_NAME]
 *                [-g GPUS] [-l kernel|ex|cooperative|graph] [-w stream|context|event|copy|sleep] [-p]
 *
 * -l says how it launches and -w how it waits. With -p it uses the per-thread default stream. */

#include "workload.h"

enum { MAX_GPUS = 8 };

/* Kernels are long, so that it matters little how late a busy machine wakes the program. */
static int kernels = 8;
static uint64_t duration_ns = 5 * MILLISECOND;
static unsigned blocks = 132;
static const char *launch_by = "kernel";
static const char *wait_by = "stream";

static struct {
    Handle context, kernel, graph, event;
} gpus[MAX_GPUS];

static Handle capture_step(Handle kernel) {
    Handle stream = new_stream(NON_BLOCKING);
    Handle graph, executable;
    CHECK(cuStreamBeginCapture(stream, CAPTURE_GLOBAL));
    for (int index = 0; index < kernels; index++) CHECK(try_launch(kernel, duration_ns, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static void launch_kernel(Handle kernel) {
    uint64_t serial = next_serial();
    void *parameters[] = {&duration_ns, &serial};
    if (!strcmp(launch_by, "ex")) {
        LaunchConfig config = {.grid = {blocks, 1, 1}, .block = {128, 1, 1}};
        CHECK(cuLaunchKernelEx(&config, kernel, parameters, NULL));
    } else if (!strcmp(launch_by, "cooperative")) {
        CHECK(cuLaunchCooperativeKernel(kernel, blocks, 1, 1, 128, 1, 1, 0, NULL, parameters));
    } else {
        REQUIRE(!strcmp(launch_by, "kernel"));
        CHECK(cuLaunchKernel(kernel, blocks, 1, 1, 128, 1, 1, 0, NULL, parameters, NULL));
    }
}

static void wait_for_step(Handle event) {
    float loss;
    if (!strcmp(wait_by, "context")) {
        CHECK(cuCtxSynchronize());
    } else if (!strcmp(wait_by, "event")) {
        CHECK(cuEventRecord(event, NULL));
        CHECK(cuEventSynchronize(event));
    } else if (!strcmp(wait_by, "copy")) {
        CHECK(cuMemcpyDtoH(&loss, 0, sizeof loss));
    } else if (!strcmp(wait_by, "sleep")) {
        sleep_ms(kernels * duration_ns / MILLISECOND);
    } else {
        REQUIRE(!strcmp(wait_by, "stream"));
        CHECK(cuStreamSynchronize(NULL));
    }
}

int main(int count, char **arguments) {
    const char *name = "train";
    long steps = -1;
    int gpu_count = 1;
    int default_stream = LEGACY_DEFAULT_STREAM;
    for (int option; (option = getopt(count, arguments, "k:u:b:s:n:g:l:w:p")) != -1;) {
        switch (option) {
        case 'k': kernels = atoi(optarg); break;
        case 'u': duration_ns = atol(optarg) * MICROSECOND; break;
        case 'b': blocks = atoi(optarg); break;
        case 's': steps = atol(optarg); break;
        case 'n': name = optarg; break;
        case 'g': gpu_count = atoi(optarg); break;
        case 'l': launch_by = optarg; break;
        case 'w': wait_by = optarg; break;
        case 'p': default_stream = PER_THREAD_DEFAULT_STREAM; break;
        default: return 2;
        }
    }
    REQUIRE(gpu_count <= MAX_GPUS);

    load_driver(default_stream);
    for (int gpu = 0; gpu < gpu_count; gpu++) {
        gpus[gpu].context = use_gpu(gpu);
        gpus[gpu].kernel = load_kernel(name);
        if (!strcmp(launch_by, "graph")) gpus[gpu].graph = capture_step(gpus[gpu].kernel);
        if (!strcmp(wait_by, "event")) CHECK(cuEventCreate(&gpus[gpu].event, 0));
    }

    while (steps < 0 ? should_go_on() : steps-- > 0) {
        for (int gpu = 0; gpu < gpu_count; gpu++) {
            CHECK(cuCtxSetCurrent(gpus[gpu].context));
            if (gpus[gpu].graph) launch_graph(gpus[gpu].graph, NULL);
            else for (int index = 0; index < kernels; index++) launch_kernel(gpus[gpu].kernel);
        }
        for (int gpu = 0; gpu < gpu_count; gpu++) {
            CHECK(cuCtxSetCurrent(gpus[gpu].context));
            wait_for_step(gpus[gpu].event);
        }
    }
    return report();
}
