# For /etc/grafana/provisioning/dashboards/. `path` is the folder that has the dashboards' JSON files.
apiVersion: 1
providers:
  - name: gpuledger
    folder: gpuledger
    type: file
    options:
      path: /usr/share/gpuledger/dashboards/grafana
