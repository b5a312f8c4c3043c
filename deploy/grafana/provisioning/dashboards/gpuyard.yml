apiVersion: 1
providers:
  - name: GPUyard
    folder: GPUyard
    type: file
    options:
      path: /var/lib/grafana/dashboards/gpuyard
