#!/bin/bash
# Holds the pending GPU jobs of tenants whose grants are spent, and releases them when there is something to draw on
# again. Run it on Slurm's controller. See docs/concepts/grants.md.
#
#   grant-hold.sh                                  holds and releases; run this every minute
#   grant-hold.sh ask ACCOUNT UID PARTITION QOS    prints spent, available or no_grant; job_submit.lua runs this
#   grant-hold.sh release                          releases every job that was held for its grant
#
# A job that was held for its grant has a mark in its AdminComment, which users cannot write. No other job is ever
# released, and no running job is touched. If the aggregator gives no answer, nothing changes.
set -euo pipefail

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
AGGREGATOR=http://127.0.0.1:9410
BALANCE_TOKEN_FILE=/etc/slurm/gpuledger-balance.token
# This file may set PATH, AGGREGATOR, BALANCE_TOKEN_FILE, CA_FILE and CLUSTER.
# shellcheck source=/dev/null
[[ -r /etc/default/gpuledger-slurm ]] && . /etc/default/gpuledger-slurm

# job_submit.lua writes the same mark.
readonly MARK='[gpuledger: grant spent]'

# Prints the state of a job's balance. The arguments after the first four go to curl.
ask() {
    local account=$1 uid=$2 partition=$3 qos=$4 token user answer
    shift 4
    token=$(<"$BALANCE_TOKEN_FILE") || return
    user=$(id -nu -- "$uid" 2>/dev/null) || user=
    # printf is built into the shell, so the token is in no process's arguments.
    answer=$(printf 'Authorization: Bearer %s\n' "$token" |
        curl --disable --silent --show-error --fail --header @- ${CA_FILE:+--cacert "$CA_FILE"} "$@" --get \
            --data-urlencode "slurm_account=$account" --data-urlencode "uid=$uid" --data-urlencode "user=$user" \
            --data-urlencode "slurm_partition=${partition%%,*}" --data-urlencode "slurm_qos=$qos" \
            --data-urlencode "cluster=${CLUSTER-}" "${AGGREGATOR%/}/api/v1/balance") || return
    if [[ ! $answer =~ \"state\":\"(spent|available|no_grant)\" ]]; then
        echo "$0: the answer from $AGGREGATOR is not a balance" >&2
        return 1
    fi
    echo "${BASH_REMATCH[1]}"
}

# Prints the pending jobs, with their fields between bars. The comment is last, since it may have bars itself.
pending_jobs() {
    local fields=(JobArrayID Account UserID Partition QOS PriorityLong tres-per-{job,node,socket,task})
    # The SQUEUE_ variables would hide jobs, and by default a long list of an array's tasks is cut short.
    env -i PATH="$PATH" ${SLURM_CONF:+SLURM_CONF="$SLURM_CONF"} SLURM_BITSTR_LEN=0 \
        squeue --all --noheader --states PENDING --Format "$(printf '%s:|,' "${fields[@]}")admin_comment:"
}

# The mark goes on before the hold and comes off after the release, so that an interruption leaves no hold unmarked.
hold() {
    local job=$1 comment=$2
    [[ $comment == *"$MARK"* ]] || scontrol update JobId="$job" AdminComment="$comment$MARK" || return
    scontrol hold "$job" && echo "held job $job"
}

release() {
    local job=$1 comment=$2 priority=$3
    if [[ $priority == 0 ]]; then
        scontrol release "$job" || return
        echo "released job $job"
    fi
    scontrol update JobId="$job" AdminComment="${comment/"$MARK"/}"
}

# Holds and releases jobs by their balances. With the argument `release`, it asks nothing and only releases.
review() {
    local jobs job account uid partition qos priority per_job per_node per_socket per_task comment key status=0
    local -A states
    jobs=$(pending_jobs)
    while IFS='|' read -r job account uid partition qos priority per_job per_node per_socket per_task comment; do
        [[ $account != '(null)' ]] || account=
        [[ $qos != '(null)' ]] || qos=
        [[ $comment != '(null)' ]] || comment=
        [[ $comment == *"$MARK"* || "$per_job $per_node $per_socket $per_task" =~ gres[:/](gpu|shard|mps) ]] || continue
        # An array's limit on running tasks is not part of its id.
        job=${job/\%*/]}

        key="$account|$uid|$partition|$qos"
        if [[ ${1-} == release ]]; then
            states[$key]=available
        elif [[ ! ${states[$key]-} ]]; then
            states[$key]=$(ask "$account" "$uid" "$partition" "$qos" --max-time 10 --retry 2)
        fi

        # A job can start or end at any moment, and the others must still be dealt with.
        if [[ ${states[$key]} == spent ]]; then
            [[ $priority == 0 ]] || hold "$job" "$comment" || status=1
        elif [[ $comment == *"$MARK"* ]]; then
            release "$job" "$comment" "$priority" || status=1
        fi
    done <<<"$jobs"
    return "$status"
}

case "$#:${1-}" in
    0: | 1:release) review "$@" ;;
    5:ask) ask "${@:2}" --max-time 1 ;;
    *) echo "usage: $0 [release | ask ACCOUNT UID PARTITION QOS]" >&2 && exit 2 ;;
esac
