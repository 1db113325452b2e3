# It expects the vdisks table, archive and logs on both systems.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    east: &east {clustername: "{{ east_address }}", token: "{{ east_token }}", log_path: /dev/null}
    west: &west {clustername: "{{ west_address }}", token: "{{ west_token }}", log_path: /dev/null}
  tasks:
    - name: partnership
      ibm_sv_manage_ip_partnership:
        {<<: *east, remote_clustername: "{{ west_address }}", remote_token: "{{ west_token }}",
         remote_clusterip: "{{ west_address }}", type: ipv4, linkbandwidthmbits: 1000, backgroundcopyrate: 50,
         compressed: "no", link1: portset1, remote_link1: portset2, state: present}
    - name: group
      ibm_svc_manage_replicationgroup: {<<: *east, name: db, remotecluster: west, state: present}
    - name: synchronous member
      ibm_svc_manage_replication:
        {<<: *east, name: table, master: table, aux: table, remotecluster: west, copytype: metro, consistgrp: db,
         state: present}
    - name: start of the group
      ibm_svc_start_stop_replication: {<<: *east, name: db, isgroup: true, state: started}
    - name: cycling relationship
      ibm_svc_manage_replication:
        {<<: *east, name: archive, master: archive, aux: archive, remotecluster: west, copytype: GMCV,
         cyclingperiod: 60, state: present}
    - name: asynchronous relationship
      ibm_svc_manage_replication:
        {<<: *east, name: logs, master: logs, aux: logs, remotecluster: west, copytype: global, state: present}
    - name: master's change volume
      ibm_svc_manage_cv: {<<: *east, rname: archive, cvname: east_cv, basevolume: archive, state: present}
    - name: aux's change volume
      ibm_svc_manage_cv:
        {<<: *west, rname: archive, cvname: west_cv, basevolume: archive, ismaster: false, state: present}
