#!/bin/sh
# slurmd's TaskProlog: starts each task under its tenant's present MPS limits, and with the CUDA shim if that is turned
# on. See docs/concepts/throttling.md and docs/guides/load-the-shim.md.

# It runs as the job's user, with the job's environment.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
LOAD_SHIM=no
# This file may set PATH, GPULEDGER_STATE_DIR and LOAD_SHIM.
set -a
# shellcheck source=/dev/null
[ -r /etc/default/gpuledger-slurm ] && . /etc/default/gpuledger-slurm

# A job opts out with GPULEDGER_SHIM=no.
if [ "$LOAD_SHIM" = yes ] && [ "${GPULEDGER_SHIM-}" != no ] && [ -n "${CUDA_VISIBLE_DEVICES-}" ]; then
    gpuledger-exporter run --shim --task-prolog
else
    # A task inherits the path of the job that started it, whose shim it must not load.
    case ${LD_LIBRARY_PATH-} in */gpuledger-shim-*)
        kept=$(printf '%s\n' "$LD_LIBRARY_PATH" | tr : '\n' | grep -v '/gpuledger-shim-[0-9]*/' | paste -sd :)
        printf 'export LD_LIBRARY_PATH=%s\nunset GPULEDGER_SHIM_SOCKET\n' "$kept"
        ;;
    esac
    gpuledger-exporter run --task-prolog
fi

# A TaskProlog that fails ends the task.
exit 0
