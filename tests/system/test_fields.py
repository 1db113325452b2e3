"""The fields that scripts and SAN Volume Controller's clients read. They may be added to, but never renamed."""

import pytest

from harness.node import Node

REDUCTION = """compression_virtual_capacity compression_compressed_capacity compression_uncompressed_capacity
    used_capacity_before_reduction used_capacity_after_reduction overhead_capacity deduplication_capacity_saving"""
TIER = "tier tier_capacity tier_free_capacity"

# A command, then the way to a row in its JSON.
FIELDS = {
    ("lssystem",): f"""id name location code_level topology console_IP total_mdisk_capacity space_in_mdisk_grps
        space_allocated_to_vdisks total_free_space total_vdiskcopy_capacity total_used_capacity total_overallocation
        total_vdisk_capacity total_allocated_extent_capacity total_drive_raw_capacity tier0_flash_compressed_data_used
        tier1_flash_compressed_data_used tier_enterprise_compressed_data_used tier_nearline_compressed_data_used
        total_reclaimable_capacity physical_capacity physical_free_capacity {REDUCTION}""",
    ("lssystem", "tiers", 0): TIER,
    ("lsnode", 0): """id name WWNN status IO_group_id IO_group_name config_node iscsi_name site_id site_name
        srp_id_ext srp_ioc_guid""",
    ("lsiogrp", 0): "id name node_count vdisk_count host_count",
    ("lsportip", 0): """id node_id node_name IP_address mask gateway IP_address_6 MAC duplex state speed failover
        link_state host adapter_location adapter_port_id""",
    ("lsmdisk", 0): """id name status mode mdisk_grp_id mdisk_grp_name capacity ctrl_LUN_# controller_name UID tier
        encrypt path_count""",
    ("lsmdisk mdisk0",): "allocated_capacity effective_used_capacity drive_count raid_level",
    ("lsmdiskpath mdisk0", 0): "path state group link share latency_us errors",
    ("lsmdiskgrp", 0): f"""id name status mdisk_count vdisk_count capacity extent_size free_capacity virtual_capacity
        used_capacity real_capacity overallocation warning easy_tier easy_tier_status compression_active
        parent_mdisk_grp_id parent_mdisk_grp_name type encrypt site_id site_name data_reduction reclaimable_capacity
        {REDUCTION}""",
    ("lsmdiskgrp pool0", "tiers", 0): TIER,
    ("lsvdisk", 0): """id name IO_group_id IO_group_name status mdisk_grp_id mdisk_grp_name capacity type FC_id FC_name
        RC_id RC_name vdisk_UID fc_map_count copy_count fast_write_state se_copy_count RC_change compressed_copy_count
        parent_mdisk_grp_id parent_mdisk_grp_name formatting encrypt volume_id volume_name function""",
    ("lsvdisk vdisk0", 0): """preferred_node_id formatted cache sync_rate throttle_id throttle_name IOPs_limit
        bandwidth_limit_MB volume_group_name cloud_backup_enabled""",
    ("lsvdisk vdisk0", 1): """copy_id status sync auto_delete primary mdisk_grp_id mdisk_grp_name type used_capacity
        real_capacity free_capacity overallocation autoexpand warning grainsize se_copy easy_tier compressed_copy
        deduplicated_copy""",
    ("lshost", 0): "id name port_count iogrp_count status site_id site_name host_cluster_id host_cluster_name protocol",
    ("lshost host0",): "type mask",
    ("lshost host0", "nodes", 0): "iscsi_name node_logged_in_count state",
    ("lshostcluster", 0): "id name status host_count mapping_count port_count protocol owner_id owner_name",
    ("lsvdiskhostmap vdisk0", 0): """id name SCSI_id host_id host_name vdisk_UID IO_group_id IO_group_name mapping_type
        host_cluster_id host_cluster_name protocol""",
    ("lshostvdiskmap", 0): "id name SCSI_id vdisk_id vdisk_name vdisk_UID",
    ("lseventlog", 0): """sequence_number last_timestamp object_type object_id object_name copy_id status fixed event_id
        error_code description""",
}


@pytest.fixture(scope="module")
def provisioned():
    with Node() as node:
        node.start()
        node.provision()
        node.svcctl("mkhostcluster -host host0")
        yield node


@pytest.mark.parametrize("place", FIELDS, ids=str)
def test_a_view_has_its_fields_as_strings(provisioned, place):
    row = provisioned.json(place[0])
    for step in place[1:]:
        row = row[step]
    assert [name for name in FIELDS[place].split() if not isinstance(row.get(name), str)] == []
