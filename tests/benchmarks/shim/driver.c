// A driver whose calls do next to nothing, so that the benchmark sees the shim's own cost. The stand-in's launches take
// microseconds, which would hide it.

#include <stdio.h>
#include <stdlib.h>

static int context;

int cuCtxGetCurrent(void **current) { *current = &context; return 0; }
int cuCtxSetCurrent(void *current) { return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuFuncGetName(const char **name, void *function) { *name = "kernel"; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuStreamQuery(void *stream) { return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuEventCreate(void **event, unsigned flags) { *event = malloc(1); return 0; }
int cuEventDestroy_v2(void *event) { free(event); return 0; }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuEventQuery(void *event) { return 0; }
int cuEventElapsedTime(float *time_ms, void *start, void *end) { *time_ms = 0.001; return 0; }

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    return 0;
}

// GPU_UUID is given to the compiler, as 32 hexadecimal digits.
int cuDeviceGetUuid(unsigned char *uuid, int device) {
    for (int index = 0; index < 16; index++) sscanf(GPU_UUID + 2 * index, "%2hhx", uuid + index);
    return 0;
}
