# shellcheck shell=bash
# Several machines in one private network, mount and process namespace, for tests/system/test_manual.py. Each is a folder
# under $LAB. Functions here play what only an installed system has; tests/guest/test_package.py has the real things.
set -eo pipefail
[[ $$ == 1 ]] || exit # Or this is no namespace of our own.
ip link set lo up
for number in 1 2 3 9; do ip address add "192.0.2.$number/32" dev lo; done
mount -t tmpfs cache /dev/shm

sudo() { "$@"; }
apt() { dpkg-query --status "${@:2}" >/dev/null; }
chown() { test -e "${@: -1}"; }

# systemctl VERB [OPTION] svcnode|etcd
systemctl() {
    local unit=${*: -1}
    [[ $1 == enable && $2 != --now ]] && return
    if [[ $1 == stop || $1 == restart ]] && [[ -e $MACHINE/$unit.pid ]]; then
        kill "$(<"$MACHINE/$unit.pid")"
        until [[ -s $MACHINE/$unit.status ]]; do sleep 0.05; done
        [[ $(<"$MACHINE/$unit.status") == 0 ]]
        rm "$MACHINE/$unit".{pid,status}
    fi
    [[ $1 == stop ]] && return
    (
        set +e
        "run_$unit" &
        echo $! >"$MACHINE/$unit.pid"
        wait $!
        echo $? >"$MACHINE/$unit.status"
    ) &>>"$MACHINE/$unit.log" &
    until [[ $unit == etcd ]] || svcctl lsnode &>/dev/null; do
        [[ ! -e $MACHINE/$unit.status ]]
        sleep 0.05
    done
}

run_svcnode() { exec svcnode --config "$MACHINE/etc/svcnode/svcnode.toml"; }

run_etcd() {
    local settings
    mapfile -t settings <"$MACHINE/etc/default/etcd"
    exec env "${settings[@]}" etcd
}

# on MACHINE SCRIPT: runs it in that machine's shell, which keeps its variables.
on() (
    MACHINE=$LAB/$1
    mkdir -p "$MACHINE"/{etc/{svcnode,default},var/lib}
    cd "$MACHINE"
    export SVCCTL_SOCKET=$MACHINE/var/lib/svcnode/control.sock
    # shellcheck disable=SC1091
    if [[ -e variables ]]; then source ./variables; fi
    echo "== $1: $2"
    set -a
    eval "$2"
    export -p >"$MACHINE/variables"
)

start_array() {
    export TGT_IPC_SOCKET=$LAB/tgt
    truncate -s 4G "$LAB/lun"
    tgtd --foreground --iscsi portal=192.0.2.9:3260 &>"$LAB/tgtd.log" &
    until tgtadm --mode system --op show &>/dev/null; do sleep 0.05; done
    tgtadm --mode target --op new --tid 1 --targetname iqn.2026-12.example:array
    tgtadm --mode logicalunit --op new --tid 1 --lun 1 --backing-store "$LAB/lun"
    tgtadm --mode target --op bind --tid 1 --initiator-address ALL
}

# capacity_at ADDRESS INITIATOR: what a host finds at LUN 0.
capacity_at() {
    local target
    target=$(iscsi-ls -i "$2" "iscsi://$1" | sed -n "s/^Target:\([^ ]*\) Portal:$1:.*/\1/p")
    echo "$1 serves $(iscsi-readcapacity16 -s -i "$2" "iscsi://$1/$target/0") bytes"
}
