// Launches one kernel, waits for the end of its input, and then measures itself. It prints the nanoseconds of CPU time
// that a launch takes, the percentage of a core that its other threads use, its resident KiB, and its launches.

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 15, LAUNCHES_A_ROUND = 500000, KERNELS = 200, STREAMS = 4, STEADY_SECONDS = 10 };

static int (*launch_kernel)(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, uintptr_t,
                            void **, void **);
static unsigned long launches;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double other_threads_seconds(void) {
    return seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID);
}

static void launch(int count) {
    for (int index = 0; index < count; index++, launches++) {
        uintptr_t kernel = 4096 + 64 * (launches % KERNELS);
        uintptr_t stream = 4096 + 64 * (launches % STREAMS);
        int status = launch_kernel(kernel, 128, 1, 1, 256, 1, 1, 0, stream, NULL, NULL);
        assert(status == 0);
    }
}

static int compare(const void *left, const void *right) {
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static long resident_kib(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    long kib = 0;
    int found = fscanf(file, "%*[^\n] Rss: %ld", &kib);
    assert(found == 1);
    return kib;
}

int main(void) {
    launch_kernel = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
    assert(launch_kernel);
    launch(1);
    while (getchar() != EOF) {}

    double launch_ns[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = seconds(CLOCK_THREAD_CPUTIME_ID);
        launch(LAUNCHES_A_ROUND);
        launch_ns[round] = (seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1e9 / LAUNCHES_A_ROUND;
    }
    qsort(launch_ns, ROUNDS, sizeof *launch_ns, compare);

    double start = seconds(CLOCK_MONOTONIC);
    double used_before = other_threads_seconds();
    while (seconds(CLOCK_MONOTONIC) < start + STEADY_SECONDS) {
        launch(100);
        usleep(10000);
    }
    double percent = 100 * (other_threads_seconds() - used_before) / (seconds(CLOCK_MONOTONIC) - start);
    printf("%.1f %.3f %ld %lu\n", launch_ns[ROUNDS / 2], percent, resident_kib(), launches);
}
