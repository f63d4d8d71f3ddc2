# A Prometheus for a fleet. Put in your own hosts. For `gpuledger demo --serve`, use demo.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: gpuledger
    # From `gpuledger token create --role viewer`. Leave it out while the aggregator has no token.
    authorization:
      credentials_file: gpuledger.token
    # With TLS:
    # scheme: https
    # tls_config: { ca_file: gpuledger-ca.pem }
    static_configs:
      - targets: ["127.0.0.1:9410"]

  - job_name: gpuledger-exporter
    static_configs:
      - targets: ["127.0.0.1:9400"]
