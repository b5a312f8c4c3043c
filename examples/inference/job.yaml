# gpuyard submit examples/inference/job.yaml
name: chat
scenario: inference
image: python:3.12-slim
setup: pip install --quiet --user -r requirements.txt
command: python serve.py
env:
  MODEL: HuggingFaceTB/SmolLM2-135M-Instruct # or a folder, as on a volume, so that replicas need not download it
resources: {cpus: 1, memory: 2GB}
service:
  replicas: 1-3
  health: /health
  target_load: 2
