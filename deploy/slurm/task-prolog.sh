#!/bin/sh
# slurmd's TaskProlog: starts each task under its tenant's present MPS limits. See docs/concepts/throttling.md.

# It runs as the job's user, with the job's environment.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# This file may set PATH and GPULEDGER_STATE_DIR.
set -a
# shellcheck source=/dev/null
[ -r /etc/default/gpuledger-slurm ] && . /etc/default/gpuledger-slurm

gpuledger-exporter run --task-prolog

# A TaskProlog that fails ends the task.
exit 0
