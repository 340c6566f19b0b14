#!/usr/bin/env bash
# A throwaway Slurm cluster of one node, on loopback, from the programs in .slurm. It needs root.
#
#   scripts/local-slurm.sh start FOLDER [PID]      it stops by itself once that process is gone
#   scripts/local-slurm.sh run FOLDER COMMAND...   such as sbatch, for this cluster and no other
#   scripts/local-slurm.sh stop FOLDER
#
# FOLDER holds all that the cluster writes. Keep it short, for the sockets in it, and below folders
# that all may search. Status 77 says that the cluster cannot run on this machine.

caller=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"
answer_help "$@"
programs=$PWD/.slurm/usr
cd "$caller"

cannot() {
    printf '%s: %s\n' "$script" "$*" >&2
    exit 77
}

# within SECONDS COMMAND...
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# Prints the IDs of our programs that have a file of the folder open, such as their log. Pid files
# would miss each step's slurmstepd, which may outlive its job by seconds.
daemons() {
    local process
    for process in /proc/[0-9]*; do
        [[ $process/exe -ef $programs/sbin/munged || $process/exe -ef $programs/sbin/slurmd-wlm ||
            $process/exe -ef $programs/sbin/slurmctld-wlm ||
            $process/exe -ef $programs/sbin/slurmstepd-wlm ]] || continue
        if [[ $(readlink "$process"/fd/* 2>/dev/null) == *"$folder/"* ]]; then
            echo "${process#/proc/}"
        fi
    done
}

is_running() {
    [[ $(daemons) ]]
}

# Nothing of the cluster is worth saving. Succeeds once there is none left to kill.
kill_daemons() {
    local ids
    mapfile -t ids < <(daemons)
    ((${#ids[@]} > 0)) || return 0
    kill -KILL "${ids[@]}" 2>/dev/null
    return 1
}

is_ready() {
    [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]
}

has_no_jobs() {
    [[ -z $(squeue --noheader 2>/dev/null) ]]
}

# Prints two ports that nothing listens on.
free_ports() {
    python3 -c '
import socket
print(*(each.getsockname()[1] for each in [socket.create_server(("127.0.0.1", 0)) for _ in "ab"]))'
}

# The node claims its CPUs and memory whatever the machine has, and no limit is enforced. Open MPI
# names its shared memory after the job, so clusters side by side must number their jobs apart.
write_configuration() {
    local ports
    read -ra ports < <(free_ports)
    touch "$folder/plugstack.conf"
    # No control group is used. But where the machine has version 2, slurmd would load that plugin,
    # which fails without systemd.
    echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmdPort=${ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$folder/munge.sock
PluginDir=$libraries/slurm-wlm
PlugStackConfig=$folder/plugstack.conf
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
TmpFS=$folder/tmp
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
FirstJobId=${ports[0]}000
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=4000
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=local Nodes=localhost Default=YES
END
}

# For an owner that is killed before it can stop the cluster.
stop_after() {
    while [[ -e /proc/$1 ]] && is_running; do
        sleep 0.5
    done
    [[ -e /proc/$1 ]] || stop
}

# start [PID]
start() {
    ! is_running || refuse "a cluster already runs in $folder"
    mkdir -p "$folder"/{state,spool,tmp}
    chmod 755 "$folder"
    (umask 077 && head --bytes=128 /dev/urandom >"$folder/munge.key")
    write_configuration
    trap 'stop; tail "$folder"/*.log >&2' EXIT
    munged --socket="$folder/munge.sock" --key-file="$folder/munge.key" --origin=127.0.0.1 \
        --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" \
        --seed-file="$folder/munged.seed"
    slurmctld-wlm -c -f "$SLURM_CONF"
    slurmd-wlm -c -N localhost -d "$programs/sbin/slurmstepd-wlm" -f "$SLURM_CONF"
    if (($# > 0)); then
        set -m # Gives it a process group of its own, apart from the owner's.
        stop_after "$1" </dev/null &>/dev/null &
        set +m
    fi
    within 30 is_ready
    trap - EXIT
}

stop() {
    if is_running && scancel --partition=local; then
        within 15 has_no_jobs || say "Some jobs did not end"
    fi
    within 15 kill_daemons
}

[[ $# -ge 2 && $1 =~ ^(start|run|stop)$ ]] || refuse "expected start, run or stop, and a folder"
((EUID == 0)) || cannot "Slurm needs root"
[[ -x $programs/sbin/slurmd-wlm ]] || cannot "Slurm is not installed; run scripts/setup.sh slurm"

# Slurm listens at the address of the host's name. If that is not loopback, it gets another name.
if [[ $(getent ahostsv4 "$HOSTNAME") != 127.* ]]; then
    if [[ $HOSTNAME == localhost ]] || ! unshare --uts true 2>/dev/null; then
        cannot "$HOSTNAME does not resolve to loopback, and unshare --uts is not allowed"
    fi
    # shellcheck disable=SC2016 # for the inner shell
    exec unshare --uts bash -c 'hostname localhost && HOSTNAME=localhost exec "$@"' - "$0" "$@"
fi

# A job or cluster around us must not show through.
unset "${!SLURM_@}" "${!SBATCH_@}" "${!SRUN_@}" "${!SALLOC_@}" "${!SCANCEL_@}" "${!SQUEUE_@}"
folder=$(realpath --canonicalize-missing -- "$2")
libraries=$(dirname -- "$programs"/lib/*/slurm-wlm)
export SLURM_CONF=$folder/slurm.conf PATH=$programs/bin:$programs/sbin:$PATH
export LD_LIBRARY_PATH=$libraries/slurm-wlm:$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
case $1 in
run) exec "${@:3}" ;;
*) "$1" "${@:3}" ;;
esac
