/* Serves requests that arrive at random, whether or not it keeps up. Each is a few kernels and a wait.
 *
 * Usage: server REQUESTS_A_SECOND KERNELS_IN_A_REQUEST MICROSECONDS_OF_A_KERNEL */

#include "workload.h"

#include <math.h>

int main(int count, char **arguments) {
    REQUIRE(count == 4);
    double rate = atof(arguments[1]);
    int kernels = atoi(arguments[2]);
    uint64_t duration_ns = atol(arguments[3]) * MICROSECOND;

    load_driver(LEGACY_DEFAULT_STREAM);
    use_gpu(0);
    Handle kernel = load_kernel("infer");
    Handle stream = new_stream(NON_BLOCKING);

    struct timespec arrival;
    clock_gettime(CLOCK_MONOTONIC, &arrival);
    srand48(1);
    while (should_go_on()) {
        long nanoseconds = arrival.tv_nsec - log(1 - drand48()) / rate * 1e9;
        arrival.tv_sec += nanoseconds / 1000000000;
        arrival.tv_nsec = nanoseconds % 1000000000;
        CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &arrival, NULL));

        for (int index = 0; index < kernels; index++) launch(kernel, duration_ns, stream);
        CHECK(cuStreamSynchronize(stream));
    }
    return report();
}
