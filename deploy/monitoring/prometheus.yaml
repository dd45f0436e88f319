# (umask 077; dunlin token create prometheus --read-only >deploy/monitoring/dunlin.token)
# prometheus --config.file deploy/monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # Give each cluster a job of its own, and list all its nodes.
  - job_name: dunlin
    authorization: {credentials_file: dunlin.token}
    static_configs:
      - targets: ["127.0.0.1:8080"]
