# The catalogue that a pool starts with. Each scenario's first preset needs as little as it can.
batch:
  title: Batch job
  summary: Run a script until it ends, once or as an array of many tasks.
  presets:
    - name: First job
      summary: Shows its hardware, and saves a file
      job_file: |
        name: first-job
        command: sh job.sh
        resources: {gpus: 1}
        time_limit: 10m
      starter_name: job.sh
      starter_text: |
        echo "Job $GPUYARD_JOB_ID runs on $(uname -n)."
        nvidia-smi -L 2>/dev/null || echo "It sees no GPU."
        for step in 1 2 3; do
          echo "Step $step of 3"
          sleep 1
        done
        # What a job leaves in this folder can be downloaded from its page.
        date > "$GPUYARD_OUTPUT_DIR/result.txt"
        echo "Saved result.txt."
    - name: Parameter sweep
      summary: Twenty tasks, five at a time
      job_file: |
        name: sweep
        command: python sweep.py
        array: 1-20%5
        time_limit: 10m
      starter_name: sweep.py
      starter_text: |
        """Each task of the array tries one learning rate on a small problem."""

        import json
        import os
        from pathlib import Path

        rate = int(os.environ["GPUYARD_ARRAY_INDEX"]) / 25
        weight = 0.0
        for _ in range(10):
            weight -= rate * 2 * (weight - 3)
        result = json.dumps({"rate": rate, "loss": (weight - 3) ** 2})
        print(result)
        Path(os.environ["GPUYARD_OUTPUT_DIR"], "result.json").write_text(result)
    - name: Simulated job
      summary: Holds simulated GPUs, and runs nothing
      job_file: |
        name: simulated-job
        resources: {gpus: 4}
        time_limit: 1h
        simulate: 5m

training:
  title: Distributed training
  summary: Train across nodes with PyTorch, DeepSpeed, Ray, TensorFlow or MPI. The ranks find each other by themselves.
  presets:
    - name: PyTorch
      summary: Data-parallel, with torchrun
      needs: PyTorch, which the usual default image has. Several nodes need Docker on each, or Kubernetes.
      job_file: |
        name: training
        framework: pytorch
        command: torchrun train.py
        resources: {nodes: 2, gpus: 1}
        time_limit: 1h
      starter_name: train.py
      starter_text: |
        """Fits a curve, with each rank drawing samples of its own."""

        import os

        import torch
        from torch import distributed, nn

        on_gpu = torch.cuda.is_available()
        device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
        if on_gpu:
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if on_gpu else "gloo")
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        torch.manual_seed(rank)

        layers = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
        model = nn.parallel.DistributedDataParallel(layers)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
        for step in range(1, 301):
            x = torch.rand(128, 1, device=device) * 6 - 3
            loss = nn.functional.mse_loss(model(x), x.sin())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0 and step % 50 == 0:
                print(f"step {step}: loss {loss.item():.5f}", flush=True)

        if rank == 0:
            torch.save(layers.state_dict(), os.path.join(os.environ["GPUYARD_OUTPUT_DIR"], "model.pt"))
            print(f"Saved model.pt. Ranks that trained it: {ranks}.")
        distributed.barrier()
        distributed.destroy_process_group()
    - name: DeepSpeed
      summary: For your own train.py
      needs: Your files, and an image with PyTorch that can install DeepSpeed.
      job_file: |
        framework: deepspeed
        setup: python -c 'import deepspeed' 2>/dev/null || pip install --user deepspeed
        command: deepspeed train.py
        resources: {nodes: 2, gpus: 8}
        time_limit: 4h
    - name: Ray
      summary: For your own main.py
      needs: Your files, and an image that has Ray or can install it.
      job_file: |
        framework: ray
        setup: python -c 'import ray' 2>/dev/null || pip install --user ray
        command: python main.py
        resources: {nodes: 2, gpus: 1}
        time_limit: 4h

inference:
  title: Inference service
  summary: Serve a model at a stable address, with health checks, restarts and replicas that follow the load.
  presets:
    - name: First service
      summary: A tiny server to put your model in
      job_file: |
        name: first-service
        command: python serve.py
        service: {health: /health}
        time_limit: 1h
        max_cost: 5
      starter_name: serve.py
      starter_text: |
        """Answers GET /?text=... and POST / with {"text": "..."}. Put your model in `predict`."""

        import json
        import os
        from collections import Counter
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        from urllib.parse import parse_qs, urlsplit


        def predict(text):
            words = text.lower().split()
            return {"words": len(words), "commonest": [word for word, _ in Counter(words).most_common(3)]}


        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                address = urlsplit(self.path)
                text = parse_qs(address.query).get("text", ["the service answers"])[0]
                self.reply(200, {"healthy": True} if address.path == "/health" else predict(text))

            def do_POST(self):
                try:
                    text = str(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
                except (ValueError, KeyError, TypeError):
                    return self.reply(400, {"error": 'Send JSON such as {"text": "hello"}.'})
                self.reply(200, predict(text))

            def reply(self, status, answer):
                body = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *line):
                if self.path != "/health":
                    super().log_message(*line)


        server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["GPUYARD_PORT"])), Handler)
        print("Serving.", flush=True)
        server.serve_forever()
    - name: Language model
      summary: vLLM, with OpenAI's routes
      needs: A GPU, Docker or Kubernetes, and nodes that reach the image and the model. Name your model in the command.
      job_file: |
        name: language-model
        image: vllm/vllm-openai:latest
        command: vllm serve Qwen/Qwen2.5-1.5B-Instruct --port $GPUYARD_PORT
        resources: {gpus: 1, gpu_memory: 16GB}
        service: {replicas: 1-2, health: /health, start_within: 30m, target_load: 32}

render:
  title: Rendering
  summary: Split a range of frames over the pool, and watch them arrive. Failed frames are tried again.
  presets:
    - name: First render
      summary: An orbiting ball, traced in Python
      job_file: |
        name: first-render
        command: python render.py
        frames: 1-12
        time_limit: 10m
      starter_name: render.py
      starter_text: |
        """Traces one frame of a ball that circles over a chequered floor, and writes it as a PNG."""

        import math
        import os
        import struct
        import zlib

        WIDTH, HEIGHT, EYE, LIGHT = 480, 270, (0, 1.6, -6), (-0.48, 0.8, -0.36)
        frame = int(os.environ["GPUYARD_FRAME"])
        ball = (2 * math.sin(frame * math.pi / 6), 1, 1.5 * math.cos(frame * math.pi / 6))


        def dot(a, b):
            return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


        def along(start, ray, length):
            return [start[axis] + ray[axis] * length for axis in range(3)]


        def to_ball(start, ray):
            offset = along(start, ball, -1)
            middle = -dot(offset, ray)
            depth = middle * middle - dot(offset, offset) + 1
            return middle - math.sqrt(depth) if depth > 0 and middle > 0 else None


        def colour(start, ray):
            if length := to_ball(start, ray):
                point = along(start, ray, length)
                normal = along(point, ball, -1)
                lit = 0.2 + 0.55 * max(dot(normal, LIGHT), 0)
                mirrored = colour(point, along(ray, normal, -2 * dot(ray, normal)))
                return along([lit * part for part in (90, 80, 255)], mirrored, 0.25)
            if ray[1] >= 0:
                return along((215, 225, 245), (-120, -80, 0), ray[1])
            length = -start[1] / ray[1]
            point, haze = along(start, ray, length), min(length / 30, 1)
            tile = 235 if (math.floor(point[0]) + math.floor(point[2])) % 2 else 150
            return along([tile * (0.45 if to_ball(point, LIGHT) else 1) * (1 - haze)] * 3, (215, 225, 245), haze)


        pixels = bytearray()
        for y in range(HEIGHT):
            pixels.append(0)
            for x in range(WIDTH):
                ray = ((x - WIDTH / 2) / WIDTH, (HEIGHT / 2 - y) / WIDTH - 0.12, 1)
                pixels.extend(int(part) for part in colour(EYE, along((0, 0, 0), ray, dot(ray, ray) ** -0.5)))

        chunks = [b"IHDR" + struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(pixels), b"IEND"]
        with open(os.path.join(os.environ["GPUYARD_OUTPUT_DIR"], f"frame-{frame:04}.png"), "wb") as image:
            image.write(b"\x89PNG\r\n\x1a\n")
            for chunk in chunks:
                image.write(struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)))
        print(f"Traced frame {frame}.")
    - name: POV-Ray
      summary: For a .pov scene
      needs: POV-Ray in the job's image, or on a host that runs jobs as plain processes.
      job_file: |
        name: povray
        command: povray scene.pov -D +W640 +H360 +A +WT1 +K$GPUYARD_FRAME +O- > "$GPUYARD_OUTPUT_DIR/frame-$GPUYARD_FRAME.png"
        frames: 1-24
        time_limit: 30m
      starter_name: scene.pov
      starter_text: |
        // The clock is the frame's number.
        #version 3.7;
        global_settings { assumed_gamma 1 }
        background { rgb <0.7, 0.78, 0.92> }
        camera { location <0, 2.5, -6> look_at <0, 0.8, 0> right x * image_width / image_height }
        light_source { <-6, 10, -6> rgb 1 }
        plane { y, 0 pigment { checker rgb 0.85, rgb 0.35 } }
        torus {
          1, 0.3
          rotate <70, 15 * clock, 0> translate 1.3 * y
          pigment { rgb <0.1, 0.08, 0.8> } finish { specular 0.7 reflection 0.15 }
        }
    - name: Blender
      summary: For your own .blend file
      needs: Your scene, and an image that has Blender.
      job_file: |
        name: blender
        command: blender --background scene.blend --render-output "$GPUYARD_OUTPUT_DIR/frame-####" --render-format PNG --render-frame $GPUYARD_FRAMES
        frames: 1-250
        frames_per_task: 5
        time_limit: 2h

notebook:
  title: Notebook
  summary: JupyterLab in your browser. It warns you and stops when it is left idle.
  one_click: true
  presets:
    - name: One GPU
      summary: For trying a model
      needs: An image that has JupyterLab, or hosts that let pip install it.
      job_file: |
        name: notebook
        resources: {gpus: 1}
        time_limit: 4h
        idle_timeout: 1h
    - name: CPUs only
      summary: For looking at data
      needs: An image that has JupyterLab, or hosts that let pip install it.
      job_file: |
        name: notebook
        time_limit: 4h
        idle_timeout: 1h

container:
  title: Your own container
  summary: Run any image, with its own command or with yours.
  presets:
    - name: Any image
      needs: A Docker or Kubernetes node that can pull the image. It runs as the project's user, not as root.
      job_file: |
        image: hello-world
        time_limit: 1h
