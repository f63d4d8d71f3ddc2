# This configures Prometheus for a fleet. Put in your own hosts. For `gpuledger demo --serve`, use demo.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: gpuledger
    # Make the token with `gpuledger token create --role viewer`. Until the ledger has a token, only the aggregator's
    # Unix user and root may read.
    authorization:
      credentials_file: gpuledger.token
    # With TLS:
    # scheme: https
    # tls_config: { ca_file: gpuledger-ca.pem }
    static_configs:
      - targets: ["127.0.0.1:9410"]

  - job_name: gpuledger-exporter
    # An exporter on another machine needs a web config or `--address :9400`.
    static_configs:
      - targets: ["127.0.0.1:9400"]
