# It expects pool0 and pool1, with space.
- hosts: localhost
  gather_facts: false
  collections: [ibm.spectrum_virtualize]
  vars:
    login: &login {clustername: "{{ svc_address }}", token: "{{ svc_token }}", log_path: /dev/null}
  tasks:
    - name: pool
      ibm_svc_mdiskgrp: {<<: *login, name: spare, ext: 64, state: present}
    - name: thin volume of one extent
      ibm_svc_manage_volume:
        {<<: *login, name: data, pool: pool0, size: "16", thin: true, iogrp: io_grp0, state: present}
    - name: mirrored volume
      ibm_svc_manage_mirrored_volume:
        {<<: *login, name: twin, type: standard, poolA: pool0, poolB: pool1, size: "16", state: present}
    - name: host cluster
      ibm_svc_hostcluster: {<<: *login, name: farm, state: present}
    - name: host
      ibm_svc_host:
        {<<: *login, name: app, iscsiname: "iqn.2026-12.example:old", iogrp: "0:1:2:3", hostcluster: farm, state: present}
    - name: cluster's map
      ibm_svc_vol_map: {<<: *login, volname: data, hostcluster: farm, scsi: 7, state: present}
    - name: FlashCopy group
      ibm_svc_manage_consistgrp_flashcopy: {<<: *login, name: clones, state: present}
    - name: clone
      ibm_svc_manage_flashcopy:
        {<<: *login, name: cloning, source: data, target: clone, copytype: clone, copyrate: "150", consistgrp: clones,
         state: present}
    - name: start of the group
      ibm_svc_start_stop_flashcopy: {<<: *login, name: clones, isgroup: true, state: started}
    - name: user group
      ibm_svc_manage_usergroup: {<<: *login, name: watchers, role: Monitor, state: present}
    - name: user
      ibm_svc_manage_user:
        {<<: *login, name: ada, auth_type: usergrp, usergroup: watchers, user_password: "{{ user_password }}",
         state: present}
