/* Launches a recorded sequence of kernels again and again, with a wait after each round.
 *
 * Usage: replay FILE
 *
 * FILE is a CSV file in the format of Orion's profiles: Name,Profile,Memory_footprint,SM_usage,Duration. */

#include "workload.h"

enum { MAX_KERNELS = 10000 };

static struct {
    char name[256];
    Handle function;
    unsigned blocks;
    double duration_ns;
} kernels[MAX_KERNELS];

/* Kernels of the same name are the same function. */
static Handle function_of(int index) {
    for (int earlier = 0; earlier < index; earlier++) {
        if (!strcmp(kernels[earlier].name, kernels[index].name)) return kernels[earlier].function;
    }
    return load_kernel(kernels[index].name);
}

static int read_kernels(const char *path) {
    char line[1024];
    FILE *file = fopen(path, "r");
    REQUIRE(file && fgets(line, sizeof line, file));

    int count = 0;
    for (; fgets(line, sizeof line, file); count++) {
        REQUIRE(count < MAX_KERNELS);
        char *name = kernels[count].name;
        if (sscanf(line, "%255[^,],%*d,%*d,%u,%lf", name, &kernels[count].blocks, &kernels[count].duration_ns) != 3) {
            fprintf(stderr, "%s:%d is not a kernel: %s", path, count + 2, line);
            exit(2);
        }
        kernels[count].function = function_of(count);
    }
    fclose(file);
    return count;
}

int main(int count, char **arguments) {
    REQUIRE(count == 2);
    load_driver(LEGACY_DEFAULT_STREAM);
    use_gpu(0);
    int kernel_count = read_kernels(arguments[1]);

    while (should_go_on()) {
        for (int index = 0; index < kernel_count; index++) {
            unsigned blocks = kernels[index].blocks ? kernels[index].blocks : 1;
            launch_grid(kernels[index].function, blocks, kernels[index].duration_ns, NULL);
        }
        CHECK(cuStreamSynchronize(NULL));
    }
    return report();
}
