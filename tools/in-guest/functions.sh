# shellcheck shell=bash
# Functions for scripts that run under tools/guest: Linux's own initiators, driven as an administrator would.

# within SECONDS COMMAND...: runs COMMAND until it succeeds.
within() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" 2>/dev/null; do
        ((SECONDS < deadline)) || { echo "timed out: $*" >&2 && return 1; }
        sleep 0.3
    done
}

# start_host [IQN]: loads the initiators, and starts udev and iscsid.
start_host() {
    modprobe -a ib_srp ib_iser iscsi_tcp dm_multipath dm_service_time ext4
    # Without these rules, udev runs fewer programs for each disk, and does not probe it again after each writer.
    mkdir -p /run/udev/rules.d
    touch /run/udev/rules.d/{55-scsi-sg3_id,58-scsi-sg3_symlink,60-block}.rules
    /lib/systemd/systemd-udevd --daemon
    echo "InitiatorName=${1:-iqn.2026-12.test:host}" >/etc/iscsi/initiatorname.iscsi
    touch /etc/iscsi/iscsid.conf
    iscsid
}

start_multipath() {
    rm -f /etc/multipath.conf
    printf 'defaults {\n find_multipaths no\n no_path_retry queue\n path_grouping_policy group_by_prio\n failback immediate\n}\n' >/etc/multipath.conf
    multipathd
}

# The initiator port ID that ib_srp sends: eight zero bytes, then the low half of the port's GID.
srp_initiator_id() { echo "0000000000000000$(tr -d : </sys/class/infiniband/rxe0/ports/1/gids/0 | cut -c17-32)"; }

# srp_login ADDRESS:PORT ID_EXT IOC_GUID [MORE,OPTIONS]
# The kernel lists an ended login for a moment after its adapter has gone, and refuses its like meanwhile.
srp_login() {
    local error deadline=$((SECONDS + 30))
    until error=$(printf '%s\n' "id_ext=$2,ioc_guid=$3,dest=$1${4:+,$4}" 2>&1 >/sys/class/infiniband_srp/srp-rxe0-1/add_target); do
        [[ $error == *"File exists"* ]] && ((SECONDS < deadline)) && sleep 0.3 && continue
        echo "$error" >&2
        return 1
    done
}

# Has the present SRP logins retry a lost connection after 2 s, not 10.
reconnect_srp_promptly() { echo 2 | tee /sys/class/srp_remote_ports/*/reconnect_delay >/dev/null; }

# Ends every SRP login, and waits until the kernel has let go of them.
srp_logout() {
    local port
    for port in /sys/class/srp_remote_ports/*/delete; do
        if [[ -e $port ]]; then echo 1 >"$port"; fi
    done
    within 120 has_no_adapter ib_srp
}

has_no_adapter() { ! grep -qsx "$1" /sys/class/scsi_host/host*/proc_name; }

# iscsi_discover iser|default ADDRESS:PORT [OPTION...]
# Over iSER, iscsiadm overlooks an answer that arrives before the kernel has acknowledged the request, and waits
# until the connection ends. A node in this guest can be that quick, unless iscsiadm outranks it on one processor.
iscsi_discover() {
    local status=0
    confine_nodes 1
    taskset 1 chrt --fifo 1 iscsiadm -m discovery -t sendtargets -I "$1" -p "${@:2}" || status=$?
    confine_nodes ffffffff
    return $status
}

# confine_nodes PROCESSOR_MASK. taskset gives up at a thread that has just ended, but the one for I/O is older.
confine_nodes() {
    local node
    for node in $(pidof svcnode); do taskset --all-tasks --pid "$1" "$node" &>/dev/null || true; done
}

# iscsi_login iser|default ADDRESS:PORT
iscsi_login() { iscsi_discover "$1" "$2" --login; }

# Ends every iSCSI and iSER session, and forgets what was discovered.
iscsi_logout() {
    if compgen -G '/sys/class/iscsi_session/*' >/dev/null; then iscsiadm -m session --logout; fi
    rm -rf /etc/iscsi/{nodes,send_targets}
}

# disks_of DRIVER [LUN]: prints the disks of ib_srp, iscsi_iser, iscsi_tcp or scsi_debug; fails if none.
disks_of() {
    local disk adapter status=1
    # shellcheck disable=SC2231 # Without a LUN, it is a pattern.
    for disk in /sys/class/scsi_disk/*:${2:-*}/device/block/*; do
        adapter=${disk#/sys/class/scsi_disk/}
        if [[ -b /dev/${disk##*/} && $(<"/sys/class/scsi_host/host${adapter%%:*}/proc_name") == "$1" ]]; then
            echo "/dev/${disk##*/}"
            status=0
        fi
    done
    return $status
}

# await_writes DISK COUNT: returns at a moment when DISK has that many writes under way.
await_writes() {
    local writes
    until read -r _ writes <"/sys/block/${1##*/}/inflight" && ((writes >= $2)); do sleep 0.02; done
}

log_out_everywhere() {
    if pidof -q multipathd; then multipathd disablequeueing maps; fi
    umount -a -t ext4
    if pidof -q multipathd; then
        udevadm settle
        multipath -F
        multipathd shutdown || true # It may exit before it has answered.
    fi
    iscsi_logout
    srp_logout
}

# Undoes all that a group of tests may have left, so that the next finds a host that has just booted.
reset_host() {
    log_out_everywhere
    udevadm settle
    within 60 modprobe -r -a ib_srp ib_iser scsi_debug
    rm -f /etc/modprobe.d/*
    modprobe -a ib_srp ib_iser
}
