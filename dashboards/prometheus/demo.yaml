# This configures Prometheus for `gpuledger demo --serve`.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: gpuledger-demo
    # The demo serves the series of several nodes on one page, and names each node in `instance`.
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9410"]
