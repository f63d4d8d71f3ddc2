"""Runs programs in several kinds of image, with the variable and the mount that the chart's policy gives a pod."""

import os
import shutil
import unittest
from contextlib import ExitStack
from pathlib import Path

from common import SYSTEM_PATH, TENANT_UID, Outcome, Word, attempt, debian, run, scratch, succeeded
from cuda_driver import install_cuda, launches
from runtime import programs_layer

LIBCS = Path(os.environ["GPULEDGER_LIBCS"])
AUDIT = "LD_AUDIT=/run/gpuledger/shim-bootstrap.so"
LAUNCHER = ["/run/gpuledger/bin/gpuledger-exporter", "run", "--shim", "--state-dir=/run/gpuledger", "--"]
COMPAT = "usr/local/cuda/compat"

# This prints all that a process could notice of having been started twice.
INTROSPECT = r"""#!/bin/sh -e
read -r children </proc/$$/task/$$/children || true
echo "$$ $0 [$*] children: $children"
# The shell blocks signals while it starts a child, so it reads its status itself.
while read -r line; do case $line in Name* | SigBlk* | SigIgn* | Umask*) echo "$line" ;; esac; done </proc/$$/status
tr '\0' ' ' </proc/$$/cmdline
echo /proc/$$/fd/*
env | grep -v ^GPULEDGER_LAUNCH_PROBLEM= | sort
cat
"""
# This opens the driver as the CUDA runtime does, and prints what it got and which driver is behind that.
OPEN_DRIVER = r"""
void *dlopen(const char *, int), *dlsym(void *, const char *);
int printf(const char *, ...);
void exit(int);
__attribute__((force_align_arg_pointer)) void _start(void) {
    void *driver = dlopen("libcuda.so.1", 2);
    const char *origin = driver ? dlsym(driver, "origin") : "none";
    printf("%s%s\n", driver && dlsym(driver, "cuLaunchKernel") ? "shim above " : "", origin);
    exit(0);
}
"""
# Like jemalloc and tcmalloc, this needs more static thread-local storage than the loader keeps in reserve.
ALLOCATOR = '__thread char cache[8192] __attribute__((tls_model("initial-exec"))); char *get(void) { return cache; }'


class Bootstrap(unittest.TestCase):
    """Each container has a read-only root and a user without privileges. No exporter runs."""

    def setUp(self) -> None:
        self.stack = self.enterContext(ExitStack())
        self.image = debian(self.stack)
        self.shared = programs_layer() / "usr/local/lib/gpuledger/launcher"
        (self.image / "run/gpuledger").mkdir()

    def attempt(self, *words: Word, audit: str = AUDIT, writable: bool = True) -> Outcome:
        """Runs a command, which may start with variables."""
        container: list[Word] = ["bwrap", "--ro-bind", self.image, "/", "--proc", "/proc", "--dev", "/dev"]
        container += ["--unshare-pid", "--as-pid-1", "--ro-bind", self.shared, "/run/gpuledger"]
        container += ["--perms", "1777" if writable else "0755", "--tmpfs", "/dev/shm"]
        container += ["--bind-try", self.image / "cuda", "/cuda", "--clearenv", "--setenv", "PATH", SYSTEM_PATH]
        user = [
            "--cap-add",
            "ALL",
            "setpriv",
            f"--reuid={TENANT_UID}",
            "--regid=0",
            "--clear-groups",
            "--inh-caps=-all",
        ]
        signals = ["--ignore-signal=PIPE", "--block-signal=USR1"]
        return attempt(*container, *user, "env", *signals, *audit.split(), *words, text="input\n")

    def output(self, *words: Word, audit: str = AUDIT, writable: bool = True) -> str:
        outcome = self.attempt(*words, audit=audit, writable=writable)
        self.assertEqual(outcome.stderr, "")
        return succeeded(outcome)

    def compile(self, path: str, source: str, *flags: Word) -> None:
        (self.image / path).parent.mkdir(parents=True, exist_ok=True)
        run("cc", "-x", "c", "-", "-x", "none", "-o", self.image / path, *flags, text=source)

    def add_driver(self, folder: str, origin: str) -> None:
        """Adds a driver that has no function, and tells only where it is from."""
        flags = ["-shared", "-nostdlib", "-Wl,-soname,libcuda.so.1"]
        self.compile(f"{folder}/libcuda.so.1", f'const char origin[] = "{origin}";', *flags)

    def add_script(self, path: Path, text: str) -> None:
        path.write_text(text)
        path.chmod(0o755)

    def assert_unchanged(self) -> None:
        self.add_script(self.image / "usr/bin/introspect", INTROSPECT)
        for command in (["introspect", "a b", "", "/usr/bin/introspect"], ["sh", "/usr/bin/introspect"]):
            words = ["LD_PRELOAD=libm.so.6", "LD_LIBRARY_PATH=/opt:", *command]
            self.assertEqual(self.output(*words), self.output(*words, audit=""))

    def test_without_a_driver_a_program_runs_as_it_would_have(self) -> None:
        self.assert_unchanged()
        self.compile("usr/bin/open-driver", OPEN_DRIVER, "-nostartfiles")
        self.assertEqual(self.output("open-driver"), "none\n")
        self.assertEqual(self.attempt("sh", "-c", "exit 7").returncode, 7)

    def test_a_launcher_that_is_missing_crashes_or_hangs_changes_nothing(self) -> None:
        self.add_driver("usr/lib", "node")
        shared = scratch(self.stack)
        shared.chmod(0o755)
        shutil.copy(self.shared / "shim-bootstrap.so", shared)
        self.shared = shared
        self.assert_unchanged()
        (shared / "bin").mkdir()
        self.add_script(shared / "bin/gpuledger-exporter", "#!/bin/sh\nprintf 'A=1\\0'; echo why >&2; kill -SEGV $$")
        self.assert_unchanged()
        self.add_script(shared / "bin/gpuledger-exporter", "#!/bin/sh\nexec sleep infinity")
        self.assertEqual(self.output("echo", "ran"), "ran\n")

    def test_the_shim_goes_above_the_driver_that_the_image_would_have_used(self) -> None:
        self.compile("usr/bin/open-driver", OPEN_DRIVER, "-nostartfiles")
        self.add_driver("opt/toolkit", "toolkit")
        run("ldconfig", "-r", self.image, "/opt/toolkit")
        self.assertEqual(self.output("open-driver", audit=""), "toolkit\n")
        self.assertEqual(self.output("open-driver"), "shim above toolkit\n")

        path = f"LD_LIBRARY_PATH=/{COMPAT}:/usr/local/nvidia/lib64"
        for folder, origin in (("usr/local/nvidia/lib64", "GKE"), (COMPAT, "compat")):
            self.add_driver(folder, origin)
            self.assertEqual(self.output(path, "sh", "-c", "open-driver; true"), f"shim above {origin}\n")
        self.assertEqual(self.output(path, "open-driver", writable=False), "compat\n")

    def test_a_driver_that_the_entry_point_puts_in_place_still_wins(self) -> None:
        self.compile("usr/bin/open-driver", OPEN_DRIVER, "-nostartfiles")
        self.add_driver("usr/lib", "node")
        self.add_driver(COMPAT, "compat")
        entry_point = f"open-driver && ln -s /{COMPAT} /dev/shm/lib && open-driver"
        self.assertEqual(
            self.output("LD_LIBRARY_PATH=/dev/shm/lib", "sh", "-c", entry_point), "shim above node\ncompat\n"
        )

    def test_a_program_with_a_preloaded_allocator_starts_and_launches(self) -> None:
        install_cuda(self.image)
        self.compile("opt/allocator.so", ALLOCATOR, "-shared", "-fPIC")
        words = ["LD_PRELOAD=/opt/allocator.so", "GPULEDGER_CUDA_STAND_IN=/cuda", "trainer", "-k", "3", "-s", "2"]
        self.assertEqual((self.output(*words), launches(self.image)), ("6\n", 6))
        # This is why the variable must be empty on a node without the file.
        self.assertIn("static TLS", self.attempt(*words, audit="LD_AUDIT=/missing.so").stderr)

    def test_it_works_with_an_old_and_a_new_glibc(self) -> None:
        self.add_driver("opt/driver", "node")
        for version in ("2.17", "2.39"):
            with self.subTest(version):
                [libraries] = LIBCS.glob(f"glibc-{version}/*/sysroot/lib64")
                folder = f"/opt/glibc-{version}"
                (self.image / folder[1:]).mkdir()
                for name in ("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libpthread.so.0"):
                    shutil.copy(libraries / name, self.image / folder[1:])
                linked: list[Word] = [libraries / "libc.so.6", libraries / "libdl.so.2", "-Wl,--allow-shlib-undefined"]
                loader = f"-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2"
                self.compile("usr/bin/open-driver", OPEN_DRIVER, "-nostdlib", loader, *linked)
                path = f"LD_LIBRARY_PATH={folder}:/opt/driver"
                self.assertEqual(self.output(path, "open-driver"), "shim above node\n")
                self.assertEqual(self.output(path, *LAUNCHER, "open-driver", audit=""), "shim above node\n")

    def test_musl_and_static_programs_ignore_it(self) -> None:
        self.add_driver("opt/driver", "node")
        [musl] = LIBCS.glob("musl/lib/*/libc.so")
        shutil.copy(musl, self.image / "opt/ld-musl.so")
        flags = ["-nostdlib", "-Wl,--dynamic-linker=/opt/ld-musl.so"]
        self.compile("usr/bin/open-driver", OPEN_DRIVER, *flags, f"-L{musl.parent}", "-l:libc.so")
        self.assertEqual(self.output("LD_LIBRARY_PATH=/opt/driver", "open-driver"), "node\n")

        # A static entry point passes the variable on to the first program that can use it.
        self.compile("usr/bin/open-driver", OPEN_DRIVER, "-nostartfiles")
        init = '#include <unistd.h>\nint main(void) { return execlp("open-driver", "open-driver", NULL); }'
        self.compile("usr/bin/static-init", init, "-static")
        self.assertEqual(self.output("LD_LIBRARY_PATH=/opt/driver", "static-init"), "shim above node\n")
