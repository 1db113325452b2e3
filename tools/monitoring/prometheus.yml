# A sample. List every node: each exports only what it has done and seen itself.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: svcnode  # The rule SvcnodeDown looks for this name.
    static_configs:
      - targets: ["192.0.2.1:9770", "192.0.2.2:9770"]
