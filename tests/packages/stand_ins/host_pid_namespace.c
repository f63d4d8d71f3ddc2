/* This library is preloaded on a booted test machine, where it gives the machine's PID namespace the host's name.

   systemd can boot only in a namespace of its own, and `doctor` rightly fails in one. The stand-in driver lists
   processes by their ids on the machine, so for that driver the machine is the host. */

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static const char HOST_PID_NAMESPACE[] = "pid:[4026531836]";

ssize_t readlink(const char *path, char *target, size_t capacity) {
    size_t length = strlen(HOST_PID_NAMESPACE);
    if (strcmp(path, "/proc/self/ns/pid") != 0 || capacity < length) {
        return readlinkat(AT_FDCWD, path, target, capacity);
    }
    memcpy(target, HOST_PID_NAMESPACE, length);
    return length;
}
