/* The driver loads the library that CUDA_INJECTION64_PATH names and calls this. NVIDIA's profilers start so. */

#include <stdio.h>

int InitializeInjection(void) {
    puts("the profiler has started\t\t");
    return 1;
}
