# It follows replicate.yml.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    east: &east {clustername: "{{ east_address }}", token: "{{ east_token }}", log_path: /dev/null}
    west: &west {clustername: "{{ west_address }}", token: "{{ west_token }}", log_path: /dev/null}
  tasks:
    - name: aux's change volume
      ibm_svc_manage_cv: {<<: *west, rname: archive, cvname: west_cv, ismaster: false, state: absent}
    - name: relationships
      ibm_svc_manage_replication: {<<: *east, name: "{{ item }}", state: absent}
      loop: [archive, logs, table]
    - name: group
      ibm_svc_manage_replicationgroup: {<<: *east, name: db, state: absent}
    - name: partnership
      ibm_sv_manage_ip_partnership:
        {<<: *east, remote_clustername: "{{ west_address }}", remote_token: "{{ west_token }}",
         remote_cluster_id: "{{ west_id }}", state: absent}
