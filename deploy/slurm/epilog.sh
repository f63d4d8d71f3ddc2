#!/bin/sh
# slurmd's Epilog: tells gpuledger-exporter that a job has released its GPUs. See docs/guides/slurm.md.

# slurmd sets no path.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# shellcheck source=/dev/null
[ -r /etc/default/gpuledger-slurm ] && . /etc/default/gpuledger-slurm

gpuledger-exporter slurm-epilog ${JOB_DIR:+--job-dir "$JOB_DIR"} 2>&1 | logger -t gpuledger-epilog

# An Epilog that fails drains the node, which metering must never do.
exit 0
