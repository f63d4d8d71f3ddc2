# For /etc/grafana/provisioning/datasources/, unless Grafana has a Prometheus data source already.
apiVersion: 1
datasources:
  - name: gpuledger
    uid: gpuledger-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Prometheus's scrape_interval. Grafana makes the window of each rate at least four times this.
      timeInterval: 15s
