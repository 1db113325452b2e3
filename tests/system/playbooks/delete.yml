# It follows update.yml.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    login: &login {clustername: "{{ svc_address }}", token: "{{ svc_token }}", log_path: /dev/null}
  tasks:
    - name: cluster's map
      ibm_svc_vol_map: {<<: *login, volname: data, hostcluster: farm, state: absent}
    - name: host
      ibm_svc_host: {<<: *login, name: app, state: absent}
    - name: host cluster
      ibm_svc_hostcluster: {<<: *login, name: farm, state: absent}
    - name: FlashCopy group
      ibm_svc_manage_consistgrp_flashcopy: {<<: *login, name: clones, state: absent}
    - name: volume
      ibm_svc_manage_volume: {<<: *login, name: data, state: absent}
    - name: mirrored volume
      ibm_svc_manage_mirrored_volume: {<<: *login, name: clone, state: absent}
    - name: pool
      ibm_svc_mdiskgrp: {<<: *login, name: reserve, state: absent}
    - name: user
      ibm_svc_manage_user: {<<: *login, name: ada, state: absent}
    - name: user group
      ibm_svc_manage_usergroup: {<<: *login, name: watchers, state: absent}
