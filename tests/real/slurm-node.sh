#!/bin/bash
# Runs slurmctld and slurmd in the current folder, until standard input is closed. It must be started in
# namespaces of its own (mount, network, PID and UTS), where it has only loopback and can install the hooks.
# The folder has the node's gres.conf, and may have further settings in site.conf.
# With `accounting`, slurmdbd and MariaDB run too.
#
#   slurm-node.sh NODE TOOLS EXPORTER HOOKS GRES [accounting]
set -euo pipefail
((BASHPID == 1)) || { echo "$0 kills all that it can see, so it needs a PID namespace of its own" >&2 && exit 1; }
node=$1 tools=$2 exporter=$3 hooks=$4 gres=$5 accounting=${6-}
libraries=$(dirname "$tools"/lib/*/slurm-wlm)

hostname localhost
ip link set lo up
# Without a second address, the C library resolves no name for Slurm.
ip address add 127.0.0.2/8 dev lo

for folder in /run /etc/default /usr/local/bin /sys/fs/cgroup; do mount -t tmpfs -o mode=755 none "$folder"; done
mkdir state spool dev
for controller in freezer devices; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "$controller" none "/sys/fs/cgroup/$controller"
done

# No driver has the major number 60, so a job can learn whether it may open a GPU's file, and reaches no device.
mount -t tmpfs -o mode=755 none dev
cp -a /dev/{null,zero,random,urandom,fd,stdin,stdout,stderr} dev
for minor in {0..7}; do mknod -m 666 "dev/nvidia$minor" c 60 "$minor"; done
mount --bind dev /dev

# Slurm's daemons recognise themselves by their program names, to which Debian adds a suffix.
for program in slurmctld slurmd slurmstepd; do cp "$tools/sbin/$program-wlm" "/usr/local/bin/$program"; done
for program in sacct sacctmgr sbatch scancel scontrol sinfo squeue; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%s SLURM_CONF=%s exec %s "$@"\n' \
        "$libraries/slurm-wlm:$libraries" "$PWD/slurm.conf" "$tools/bin/$program" >"/usr/local/bin/$program"
    chmod +x "/usr/local/bin/$program"
done
ln -s "$exporter" /usr/local/bin/gpuledger-exporter
printf 'GPULEDGER_STATE_DIR=%s\n' "$PWD/exporter" >/etc/default/gpuledger-slurm

# A site's own hooks, which note the time before and after they call the project's.
for hook in prolog epilog; do
    cat >"/usr/local/bin/$hook" <<END
#!/bin/sh
/bin/date +%s.%N >>"$PWD/$hook-\$SLURM_JOB_ID"
"$hooks/$hook.sh"
/bin/date +%s.%N >>"$PWD/$hook-\$SLURM_JOB_ID"
END
    chmod +x "/usr/local/bin/$hook"
done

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
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu,shard
Prolog=/usr/local/bin/prolog
Epilog=/usr/local/bin/epilog
TaskProlog=$hooks/task-prolog.sh
NodeName=$node NodeHostname=localhost NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 Gres=$gres
NodeName=elsewhere NodeAddr=127.0.0.3 State=DOWN
PartitionName=gpu Nodes=$node Default=YES State=UP
END
[[ ! -f site.conf ]] || cat site.conf >>slurm.conf
printf 'CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n' >cgroup.conf
export LD_LIBRARY_PATH=$libraries/slurm-wlm:$libraries SLURM_CONF=$PWD/slurm.conf

if [[ $accounting ]]; then
    mkdir -p /run/mysqld/data/mysql
    database=("$tools/sbin/mariadbd" --no-defaults --user=root --basedir="$tools" --datadir=/run/mysqld/data
        --innodb-log-file-size=16M --skip-networking)
    # slurmdbd needs stored procedures, which are kept in the system tables.
    { echo 'USE mysql;' && cat "$tools/share/mysql/mysql_system_tables.sql"; } | "${database[@]}" --bootstrap >&2
    "${database[@]}" --skip-grant-tables --socket=/run/mysqld/mysqld.sock >&2 &
    cat >slurmdbd.conf <<END
AuthType=auth/none
DbdHost=localhost
DbdAddr=127.0.0.1
PluginDir=$libraries/slurm-wlm
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
END
    chmod 600 slurmdbd.conf
    cat >>slurm.conf <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageEnforce=associations
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:t4,gres/shard
PrologFlags=Alloc
END
    # Each wait ends when the test does, which closes standard input.
    pause() { read -r -t 0.1 || (($? > 128)); }
    until [[ -S /run/mysqld/mysqld.sock ]]; do pause; done
    "$tools/sbin/slurmdbd" -D >&2 &
    until /usr/local/bin/sacctmgr -i add cluster test >/dev/null 2>&1; do pause; done
fi
/usr/local/bin/slurmctld -D >&2 &
/usr/local/bin/slurmd -D -N "$node" -d /usr/local/bin/slurmstepd >&2 &
touch started
read -r || true

# The cgroups are the host's, and would outlast these namespaces.
kill -KILL -1
for cgroup in /sys/fs/cgroup/*/"slurm_$node"; do
    for _ in $(seq 50); do
        [[ -d $cgroup ]] || break
        find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
done
