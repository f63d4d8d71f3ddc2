/* Captures graphs in every mode, while two other threads go on launching. All that it does is legal.
 *
 * With the argument "illegal" it breaks two rules instead, to show that the stand-in notices. */

#include "workload.h"

#include <pthread.h>

enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

static Handle context, kernel;

/* In the default mode, a thread may launch during another's capture, but may neither query nor wait. */
static void *only_launch(void *stream) {
    CHECK(cuCtxSetCurrent(context));
    while (should_go_on()) {
        launch(kernel, MILLISECOND, stream);
        sleep_ms(4);
    }
    int mode = CAPTURE_GLOBAL;
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    REQUIRE(mode == CAPTURE_GLOBAL);
    return NULL;
}

static void *launch_and_query(void *stream) {
    int mode = CAPTURE_RELAXED;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    while (should_go_on()) {
        launch(kernel, 2 * MILLISECOND, stream);
        int answer = cuStreamQuery(stream);
        REQUIRE(answer == 0 || answer == NOT_READY);
        CHECK(cuStreamSynchronize(stream));
        sleep_ms(4);
    }
    return NULL;
}

static void capture_and_launch(Handle stream, Handle side_stream, Handle event, int mode) {
    /* The streams that will be forbidden have been used lately, and still have work when the capture begins. */
    Handle legacy_stream = (Handle)LEGACY_DEFAULT_STREAM;
    launch(kernel, MILLISECOND, legacy_stream);
    launch(kernel, MILLISECOND, side_stream);
    launch(kernel, 5 * MILLISECOND, stream);

    CHECK(cuStreamBeginCapture(stream, mode));
    CHECK(cuEventRecord(event, stream));
    CHECK(cuStreamWaitEvent(side_stream, event, 0));
    for (int index = 0; index < 10; index++) {
        CHECK(try_launch(kernel, MILLISECOND, index % 2 ? stream : side_stream));
        sleep_ms(3);
    }
    CHECK(cuEventRecord(event, side_stream));
    CHECK(cuStreamWaitEvent(stream, event, 0));

    Handle graph, executable;
    size_t nodes;
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    REQUIRE(nodes == 10);
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    launch_graph(executable, stream);
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuStreamSynchronize(stream));
    sleep_ms(15);
}

int main(int count, char **arguments) {
    load_driver(PER_THREAD_DEFAULT_STREAM);
    context = use_gpu(0);
    kernel = load_kernel("layer");
    Handle streams[] = {new_stream(BLOCKING), new_stream(NON_BLOCKING), NULL};

    if (count == 2 && !strcmp(arguments[1], "illegal")) {
        Handle graph;
        CHECK(cuStreamBeginCapture(streams[0], CAPTURE_GLOBAL));
        EXPECT(CAPTURE_UNSUPPORTED, cuStreamQuery(streams[1]));
        EXPECT(CAPTURE_INVALIDATED, cuStreamEndCapture(streams[0], &graph));
        CHECK(cuStreamDestroy(streams[0]));
        REQUIRE(cuStreamQuery(streams[0]) != 0);
        return report();
    }

    pthread_t threads[2];
    CHECK(pthread_create(&threads[0], NULL, only_launch, new_stream(NON_BLOCKING)));
    CHECK(pthread_create(&threads[1], NULL, launch_and_query, new_stream(NON_BLOCKING)));
    Handle side_stream = new_stream(NON_BLOCKING);
    Handle event;
    CHECK(cuEventCreate(&event, 0));
    for (int round = 0; should_go_on(); round++) {
        capture_and_launch(streams[round / 3 % 3], side_stream, event, round % 3);
    }
    for (int index = 0; index < 2; index++) CHECK(pthread_join(threads[index], NULL));
    return report();
}
