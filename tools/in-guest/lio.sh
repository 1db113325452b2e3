# shellcheck shell=bash
# The kernel's own target, LIO, as a peer to measure against. Source this after functions.sh.

# Both id_ext and ioc_guid of its SRP port.
lio_guid() { tr -d : </sys/class/infiniband/rxe0/node_guid; }

# start_lio MIB SRP_PORT ISER_PORT: serves a RAM disk to this guest, as LUN 0.
start_lio() {
    local root=/sys/kernel/config/target disk group host
    disk=$root/core/rd_mcp_0/disk
    modprobe -a target_core_mod ib_srpt iscsi_target_mod ib_isert
    mountpoint -q /sys/kernel/config || mount -t configfs config /sys/kernel/config
    mkdir -p /var/target/{pr,alua} /etc/target/{pr,alua} $disk $root/srpt $root/iscsi
    echo "rd_pages=$(($1 * 256))" >$disk/control
    echo 5c1ab0a7 >$disk/wwn/vpd_unit_serial
    echo 1 >$disk/enable

    echo "$2" >$root/srpt/discovery_auth/rdma_cm_port
    group=$root/srpt/0x$(tr -d : </sys/class/infiniband/rxe0/ports/1/gids/0)/tpgt_1
    host=$group/acls/0x$(srp_initiator_id)
    mkdir -p "$group/lun/lun_0" "$host/lun_0"
    ln -s $disk "$group/lun/lun_0/disk"
    ln -s "$group/lun/lun_0" "$host/lun_0/disk"
    echo 1 >"$group/enable"

    group=$root/iscsi/iqn.2026-12.test:lio/tpgt_1
    mkdir -p $group/lun/lun_0 "$group/np/0.0.0.0:$3"
    ln -s $disk $group/lun/lun_0/disk
    echo 1 >"$group/np/0.0.0.0:$3/iser"
    echo 0 | tee $group/attrib/{authentication,demo_mode_write_protect} >/dev/null
    echo 1 | tee $group/attrib/{generate_node_acls,cache_dynamic_acls} $group/enable >/dev/null
}
