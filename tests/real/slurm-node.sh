#!/bin/bash
# Runs slurmctld and slurmd in the current folder, until standard input is closed. It must be started in
# namespaces of its own (mount, network, PID and UTS), where it has only loopback and can install the hooks.
#
#   slurm-node.sh NODE TOOLS EXPORTER HOOKS
set -euo pipefail
((BASHPID == 1)) || { echo "$0 kills all that it can see, so it needs a PID namespace of its own" >&2 && exit 1; }
node=$1 tools=$2 exporter=$3 hooks=$4
libraries=$(dirname "$tools"/lib/*/slurm-wlm)

hostname localhost
ip link set lo up
# Without a second address, the C library resolves no name for Slurm.
ip address add 127.0.0.2/8 dev lo

for folder in /run /etc/default /usr/local/bin /sys/fs/cgroup; do mount -t tmpfs -o mode=755 none "$folder"; done
mkdir /sys/fs/cgroup/freezer state spool dev
mount -t cgroup -o freezer none /sys/fs/cgroup/freezer

# Slurm's daemons tell what they are by their own names, which Debian's have a suffix to.
for program in slurmctld slurmd slurmstepd; do cp "$tools/sbin/$program-wlm" "/usr/local/bin/$program"; done
for program in sbatch scancel scontrol sinfo squeue; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s SLURM_CONF=%s exec %s "$@"\n' \
        "$libraries/slurm-wlm:$libraries" "$PWD/slurm.conf" "$tools/bin/$program" >"/usr/local/bin/$program"
    chmod +x "/usr/local/bin/$program"
done
ln -s "$exporter" /usr/local/bin/gpuledger-exporter
printf 'SHARDS_PER_GPU=4\nGPULEDGER_STATE_DIR=%s\n' "$PWD/exporter" >/etc/default/gpuledger-slurm
for minor in 0 1 2; do ln -s /dev/null "dev/nvidia$minor"; done

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
PluginDir=$libraries/slurm-wlm
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu,shard
Prolog=$hooks/prolog.sh
Epilog=$hooks/epilog.sh
TaskProlog=$hooks/task-prolog.sh
NodeName=$node NodeHostname=localhost NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 Gres=gpu:3,shard:12
NodeName=elsewhere NodeAddr=127.0.0.3 State=DOWN
PartitionName=gpu Nodes=$node Default=YES State=UP
END
printf 'Name=gpu File=%s\nName=shard Count=12\n' "$PWD/dev/nvidia[0-2]" >gres.conf
echo CgroupPlugin=cgroup/v1 >cgroup.conf

export LD_LIBRARY_PATH=$libraries/slurm-wlm:$libraries SLURM_CONF=$PWD/slurm.conf
/usr/local/bin/slurmctld -D >&2 &
/usr/local/bin/slurmd -D -N "$node" -d /usr/local/bin/slurmstepd >&2 &
touch started
read -r || true

# The cgroups are the host's, and would outlast these namespaces.
kill -KILL -1
for _ in $(seq 50); do
    find "/sys/fs/cgroup/freezer/slurm_$node" -depth -type d -exec rmdir {} + 2>/dev/null && break
    sleep 0.1
done
