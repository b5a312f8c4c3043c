# docs/monitoring.md explains it. Paths are relative to this file.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gpuyard
    # For a server with TLS, make this https. With GPUyard's own CA, also add `tls_config: {ca_file: ca.pem}`.
    scheme: http
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["127.0.0.1:8000"]
