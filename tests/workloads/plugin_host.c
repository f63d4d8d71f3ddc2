/* Launches through plugin.c, which it loads as Python's ctypes does or in one of two stricter ways.
 *
 * Usage: plugin_host PLUGIN local|deepbind|namespace */

#include "workload.h"

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    int flags = RTLD_NOW | (strcmp(arguments[2], "deepbind") ? RTLD_LOCAL : RTLD_DEEPBIND);
    void *plugin = dlmopen(strcmp(arguments[2], "namespace") ? LM_ID_BASE : LM_ID_NEWLM, arguments[1], flags);
    if (!plugin) fail(__LINE__, dlerror(), 0);
    int (*step)(uint64_t) = dlsym(plugin, "step");
    int (*finds_next_function)(void) = dlsym(plugin, "finds_next_function");

    while (should_go_on()) {
        CHECK(step(next_serial()));
        REQUIRE(finds_next_function());
    }
    return report();
}
