# It follows create.yml.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    login: &login {clustername: "{{ svc_address }}", token: "{{ svc_token }}", log_path: /dev/null}
  tasks:
    - name: pool's name
      ibm_svc_mdiskgrp: {<<: *login, name: reserve, old_name: spare, state: present}
    - name: volume's size
      ibm_svc_manage_volume: {<<: *login, name: data, size: "40", state: present}
    - name: volume's pool
      ibm_svc_manage_migration: {<<: *login, type_of_migration: across_pools, source_volume: data, new_pool: pool1}
    - name: one copy fewer
      ibm_svc_manage_mirrored_volume: {<<: *login, name: twin, type: standard, poolB: pool1, state: present}
    - name: one copy more
      ibm_svc_manage_mirrored_volume:
        {<<: *login, name: clone, type: standard, poolA: pool0, poolB: pool1, state: present}
    - name: host's port
      ibm_svc_host: {<<: *login, name: app, iscsiname: "{{ host_iqn }}", state: present}
    - name: group's role
      ibm_svc_manage_usergroup: {<<: *login, name: watchers, role: CopyOperator, state: present}
