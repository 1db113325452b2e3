# It moves the vdisk data from east to its partner west, one tag at a time.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    east: &east {clustername: "{{ east_address }}", token: "{{ east_token }}", log_path: /dev/null}
  tasks:
    - name: initiate
      ibm_svc_manage_migration:
        {<<: *east, relationship_name: move, source_volume: data, target_volume: moved, remote_cluster: west,
         remote_pool: pool0, remote_token: "{{ west_token }}", replicate_hosts: true, state: initiate}
      tags: initiate
    - name: switch
      ibm_svc_manage_migration: {<<: *east, relationship_name: move, state: switch}
      tags: switch
    - name: cleanup
      ibm_svc_manage_migration: {<<: *east, source_volume: data, state: cleanup}
      tags: cleanup
