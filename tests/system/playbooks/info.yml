# As the user of create.yml.
- hosts: localhost
  gather_facts: false
  tasks:
    - name: info
      ibm.spectrum_virtualize.ibm_svc_info:
        {clustername: "{{ svc_address }}", username: ada, password: "{{ user_password }}", log_path: /dev/null,
         gather_subset: all}
