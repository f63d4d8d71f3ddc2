#!/bin/sh
# slurmd's Prolog: tells gpuledger-exporter which account has which GPUs. See docs/guides/slurm.md.

# slurmd sets no path. A Slurm that was built with a prefix has its scontrol in PREFIX/bin, and slurm.conf in PREFIX/etc.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
case ${SLURM_CONF-} in /*/etc/slurm.conf) PATH=$PATH:${SLURM_CONF%/etc/slurm.conf}/bin ;; esac
# This file may set PATH, JOB_DIR and SHARDS_PER_GPU.
# shellcheck source=/dev/null
[ -r /etc/default/gpuledger-slurm ] && . /etc/default/gpuledger-slurm

# Slurm's configuration may be on a file system that hangs.
timeout --signal KILL 10 gpuledger-exporter slurm-prolog ${JOB_DIR:+--job-dir "$JOB_DIR"} \
    ${SHARDS_PER_GPU:+--shards-per-gpu "$SHARDS_PER_GPU"} 2>&1 | logger -t gpuledger-prolog

# A Prolog that fails drains the node, which metering must never do.
exit 0
