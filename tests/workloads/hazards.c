/* Does legal things that have broken other libraries of the shim's kind. Its argument says which. */

#include "workload.h"

#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

static Handle context, kernel;

static void start(void) {
    load_driver(LEGACY_DEFAULT_STREAM);
    context = use_gpu(0);
    kernel = load_kernel("layer");
}

static void step(Handle stream) {
    for (int index = 0; index < 4; index++) launch(kernel, 5 * MILLISECOND, stream);
    CHECK(cuStreamSynchronize(stream));
}

static void run_threads(int count, void *(*body)(void *), void *argument) {
    pthread_t threads[count];
    for (int index = 0; index < count; index++) CHECK(pthread_create(&threads[index], NULL, body, argument));
    for (int index = 0; index < count; index++) CHECK(pthread_join(threads[index], NULL));
}

static void calls_without_context(void) {
    load_driver(LEGACY_DEFAULT_STREAM);
    EXPECT(NOT_INITIALIZED, try_launch(NULL, MILLISECOND, NULL));
    EXPECT(NOT_INITIALIZED, cuCtxSynchronize());
    start();
    Handle stream = new_stream(NON_BLOCKING);
    while (should_go_on()) {
        CHECK(cuCtxSetCurrent(NULL));
        EXPECT(INVALID_CONTEXT, try_launch(kernel, MILLISECOND, NULL));
        EXPECT(INVALID_CONTEXT, cuStreamSynchronize(NULL));
        EXPECT(INVALID_CONTEXT, cuCtxSynchronize());
        CHECK(cuStreamSynchronize(stream));
        Handle current;
        CHECK(cuCtxGetCurrent(&current));
        REQUIRE(current == NULL);

        CHECK(cuCtxSetCurrent(context));
        EXPECT(INVALID_VALUE, cuLaunchKernelEx(NULL, kernel, NULL, NULL));
        step(stream);
    }
}

static void *launch_with_others(void *barrier) {
    CHECK(cuCtxSetCurrent(context));
    Handle stream = new_stream(NON_BLOCKING);
    pthread_barrier_wait(barrier);
    while (should_go_on()) step(stream);
    return NULL;
}

/* The first launches of all threads come at once, as from a team of OpenMP. */
static void many_threads(void) {
    enum { THREADS = 8 };
    pthread_barrier_t barrier;
    start();
    CHECK(pthread_barrier_init(&barrier, NULL, THREADS));
    run_threads(THREADS, launch_with_others, &barrier);
}

static void export_table_first(void) {
    const size_t *table;
    int (*get_table)(const size_t **, const char *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetExportTable");
    CHECK(get_table(&table, "sixteen bytes id"));
    REQUIRE(*table == sizeof(size_t));
    start();
    while (should_go_on()) step(NULL);
}

/* The children are like a data loader's workers. CUDA refuses them, and they run the exit handlers. */
static void forks(void) {
    start();
    while (should_go_on()) {
        launch(kernel, MILLISECOND, NULL);
        pid_t child = fork();
        if (child == 0) {
            EXPECT(NOT_INITIALIZED, try_launch(kernel, MILLISECOND, NULL));
            EXPECT(NOT_INITIALIZED, cuStreamSynchronize(NULL));
            EXPECT(NOT_INITIALIZED, cuDevicePrimaryCtxReset(0));
            exit(0);
        }
        int outcome;
        REQUIRE(waitpid(child, &outcome, 0) == child && outcome == 0);
        step(NULL);
        step(NULL);
    }
}

/* Streams and contexts are destroyed in each possible way, while they have work. */
static void resets(void) {
    load_driver(LEGACY_DEFAULT_STREAM);
    CHECK(cuInit(0));
    for (int round = 0; should_go_on(); round++) {
        if (round % 3 == 0) CHECK(cuCtxCreate(&context, 0, 0));
        else context = use_gpu(0);
        kernel = load_kernel("layer");
        for (int index = 0; index < 2; index++) {
            Handle stream = new_stream(BLOCKING);
            step(stream);
            launch(kernel, MILLISECOND, NULL);
            launch(kernel, 3 * MILLISECOND, stream);
            if (index == 0) CHECK(cuStreamDestroy(stream));
        }
        if (round % 3 == 0) CHECK(cuCtxDestroy(context));
        else if (round % 3 == 1) CHECK(cuDevicePrimaryCtxReset(0));
        else CHECK(cuDevicePrimaryCtxRelease(0));
        sleep_ms(round % 2 * 20);
    }
}

static Handle contexts[2], kernels[2];

static void *use_both_contexts(void *unused) {
    for (int index = 0; index < 20; index++) {
        CHECK(cuCtxSetCurrent(contexts[index % 2]));
        launch(kernels[index % 2], 5 * MILLISECOND, NULL);
        if (index % 10 >= 8) CHECK(cuStreamSynchronize(NULL));
        Handle current;
        CHECK(cuCtxGetCurrent(&current));
        REQUIRE(current == contexts[index % 2]);
    }
    return unused;
}

/* Threads come and go. Each has a default stream of its own in each of two contexts. */
static void two_contexts(void) {
    load_driver(PER_THREAD_DEFAULT_STREAM);
    CHECK(cuInit(0));
    for (int index = 0; index < 2; index++) {
        CHECK(cuCtxCreate(&contexts[index], 0, 0));
        kernels[index] = load_kernel("layer");
    }
    while (should_go_on()) run_threads(2, use_both_contexts, NULL);
}

static void ignore(int number) {
    (void)number;
}

/* A timer interrupts every wait. A signal that this thread blocks would kill the process if another thread took it. */
static void signals(void) {
    start();
    step(NULL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &blocked, NULL));
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL));
    while (should_go_on()) {
        int number;
        CHECK(kill(getpid(), SIGUSR1));
        step(NULL);
        CHECK(sigwait(&blocked, &number));
    }
}

static void endless_kernel(void) {
    start();
    Handle stuck_stream = new_stream(NON_BLOCKING);
    Handle stream = new_stream(NON_BLOCKING);
    launch(load_kernel("rendezvous"), MILLISECOND, stuck_stream);
    while (should_go_on()) step(stream);
    EXPECT(NOT_READY, cuStreamQuery(stuck_stream));
}

/* Each kernel is longer than the work that a pace allows in flight, and the first ends only once the second starts. */
static void waiting_kernels(void) {
    start();
    Handle rendezvous = load_kernel("rendezvous");
    Handle streams[] = {new_stream(NON_BLOCKING), new_stream(NON_BLOCKING)};
    while (should_go_on()) {
        for (int index = 0; index < 2; index++) launch(rendezvous, 10 * MILLISECOND, streams[index]);
        CHECK(cuCtxSynchronize());
    }
}

static void *launch_until_shutdown(void *stream) {
    CHECK(cuCtxSetCurrent(context));
    int answer;
    while (!(answer = try_launch(kernel, 5 * MILLISECOND, stream)) && !(answer = cuStreamSynchronize(stream))) continue;
    REQUIRE(answer == DEINITIALIZED);
    return NULL;
}

static void call_after_shutdown(void) {
    sleep_ms(50);
    EXPECT(DEINITIALIZED, try_launch(kernel, MILLISECOND, NULL));
    EXPECT(DEINITIALIZED, cuCtxSynchronize());
    EXPECT(DEINITIALIZED, cuDevicePrimaryCtxRelease(0));
}

/* It exits while another thread launches, and calls the driver after the driver's own exit handler has run. */
static void untidy_exit(void) {
    atexit(call_after_shutdown);
    start();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, launch_until_shutdown, new_stream(NON_BLOCKING)));
    while (should_go_on()) sleep_ms(10);
}

int main(int count, char **arguments) {
#define HAZARD(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } hazards[] = {
        HAZARD(calls_without_context), HAZARD(many_threads), HAZARD(export_table_first), HAZARD(forks),
        HAZARD(resets), HAZARD(two_contexts), HAZARD(signals), HAZARD(endless_kernel), HAZARD(waiting_kernels),
        HAZARD(untidy_exit),
    };
    for (size_t index = 0; count == 2 && index < sizeof hazards / sizeof *hazards; index++) {
        if (strcmp(arguments[1], hazards[index].name)) continue;
        hazards[index].run();
        return report();
    }
    fprintf(stderr, "name a hazard\n");
    return 2;
}
