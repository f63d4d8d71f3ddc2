/* This library is loaded through LD_PRELOAD. It shifts the wall clock by the number of seconds in the file SHIFT_FILE,
   which it reads on every call, so that a test can move the clock of a running program. */

#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    int file = clock == CLOCK_REALTIME ? open(SHIFT_FILE, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        char text[32] = {0};
        if (read(file, text, sizeof text - 1) > 0) {
            time->tv_sec += atol(text);
        }
        close(file);
    }
    return result;
}
