# The control plane's image. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t gpuyard .
ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM $BASE
# Celery needs the system's time zones, which the smallest images lack.
RUN python -c 'import zoneinfo; zoneinfo.ZoneInfo("UTC")' \
    && echo gpuyard:x:65532: >>/etc/group \
    && echo gpuyard:x:65532:65532::/var/lib/gpuyard:/usr/sbin/nologin >>/etc/passwd \
    && install -d -m 700 -o gpuyard -g gpuyard /var/lib/gpuyard
COPY requirements.txt /tmp/install/
RUN pip install --no-cache-dir --requirement /tmp/install/requirements.txt
COPY --from=build /wheels /tmp/install
RUN pip install --no-cache-dir --no-deps /tmp/install/*.whl && rm -r /tmp/install

# From conda-forge: Traefik for the gateway, and for backups the programs of the PostgreSQL that compose.yaml runs.
ENV GPUYARD_CACHE_DIR=/opt/gpuyard GPUYARD_DATA_DIR=/var/lib/gpuyard PYTHONUNBUFFERED=1
RUN python -c 'from portal.local import programs; programs.ensure_programs(); programs.ensure_proxy()' \
    && for name in pg_dump pg_restore psql; do ln -s /opt/gpuyard/postgresql-*/bin/"$name" /usr/local/bin; done \
    && pg_dump --version

USER 65532:65532
WORKDIR /var/lib/gpuyard
ENTRYPOINT ["gpuyard-server"]
CMD ["help"]
