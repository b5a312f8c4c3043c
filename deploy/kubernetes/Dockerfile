# The agent's image. From the root of a checkout:
#   docker build -f deploy/kubernetes/Dockerfile -t gpuyard-agent .
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM $BASE
# Celery needs the system's time zones, which the smallest images lack.
RUN python -c 'import zoneinfo; zoneinfo.ZoneInfo("UTC")'
COPY requirements.txt /tmp/install/
RUN pip install --no-cache-dir --requirement /tmp/install/requirements.txt
COPY --from=build /wheels /tmp/install
RUN pip install --no-cache-dir --no-deps /tmp/install/*.whl && rm -r /tmp/install
USER 65532:65532
ENTRYPOINT ["gpuyard-agent"]
CMD ["kubernetes"]
