# Needs POV-Ray: build the Dockerfile here and name the result as `image`, or install it where jobs run as processes.
name: orbit
frames: 1-12
command: >-
  povray orbit.pov -D -V +W480 +H270 +A +WT1 +K"$GPUYARD_FRAME" +O"$GPUYARD_OUTPUT_DIR/frame.png"
resources: {cpus: 1, memory: 512MB}
time_limit: 10m
