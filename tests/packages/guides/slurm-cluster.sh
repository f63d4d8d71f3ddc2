#!/bin/bash
# Sets up a one-node Slurm cluster with accounting, as systemd services. It knows nothing of gpuledger. It runs only on
# the tests' booted machine, whose changes are thrown away.
set -euo pipefail
[[ $(hostname) == gpu01 && -d /packages ]] || { echo "$0 runs only on the tests' machine" >&2 && exit 1; }

# Without a second address, the C library resolves no name for Slurm.
ip address add 127.0.0.2/8 dev lo
# No driver has the major number 60, so this file reaches no device.
mknod -m 666 /dev/nvidia0 c 60 0
mkdir -p /etc/slurm /var/spool/slurm{ctld,d} /run/mysqld/data/mysql /run/slurm-cgroup/freezer
mount -t cgroup -o freezer none /run/slurm-cgroup/freezer
# Slurm's daemons recognise themselves by their program names, to which Debian adds a suffix.
for program in slurmctld slurmd slurmstepd; do cp "/usr/sbin/$program-wlm" "/usr/sbin/$program"; done

cd /etc/slurm
cat >slurm.conf <<END
ClusterName=hpc
SlurmctldHost=gpu01(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu,gres/gpu:h100
NodeName=gpu01 NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 Gres=gpu:h100:1
PartitionName=gpu Nodes=gpu01 Default=YES State=UP
END
echo 'Name=gpu Type=h100 File=/dev/nvidia0' >gres.conf
printf '%s\n' CgroupPlugin=cgroup/v1 CgroupMountpoint=/run/slurm-cgroup >cgroup.conf
cat >slurmdbd.conf <<END
AuthType=auth/none
DbdHost=gpu01
DbdAddr=127.0.0.1
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
END
chmod 600 slurmdbd.conf

database=(mariadbd --no-defaults --user=root --datadir=/run/mysqld/data --innodb-log-file-size=16M --skip-networking)
# slurmdbd needs stored procedures, which are kept in the system tables.
{ echo 'USE mysql;' && cat /usr/share/mysql/mysql_system_tables.sql; } | "${database[@]}" --bootstrap
systemd-run --unit=mariadb "${database[@]}" --skip-grant-tables --socket=/run/mysqld/mysqld.sock
until [[ -S /run/mysqld/mysqld.sock ]]; do sleep 0.1; done
systemd-run --unit=slurmdbd slurmdbd -D
until sacctmgr --immediate add cluster hpc >/dev/null 2>&1; do sleep 0.1; done
sacctmgr --immediate add account cv
sacctmgr --immediate add user root account=cv

systemd-run --unit=slurmctld slurmctld -D
systemd-run --unit=slurmd slurmd -D
until [[ $(sinfo --noheader --format=%T) == idle ]]; do sleep 0.1; done
