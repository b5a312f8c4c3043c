# Process 1 of a job's container in a pod, for any POSIX shell. It starts the warden, and goes on as init.sh.
trap 'exit 143' TERM
ulimit -c 0
if [ "$1" = relayed ]; then
  # Kubernetes serves a container's two streams as one, so standard error goes to the keeper's log.
  exec 2>/gpuyard/control/errors
  # By these the agent knows that it has a log from its beginning.
  echo "gpuyard: the log begins"
  echo "gpuyard: the log begins" >&2
fi
shift
if [ "$1" = /bin/sh ] && [ ! -x /bin/sh ]; then
  echo gpuyard:no-shell >/dev/termination-log
  exit 127
fi
# A busy node may drop what is still in the pipe when this process ends. `read -t 0` looks, and takes nothing.
gpuyard_linger() {
  PATH=/gpuyard/control/bin /gpuyard/control/bin/sh -c '
    for _ in $(seq 30); do read -t 0 </proc/1/fd/1 || break; sleep 1; done'
}
/gpuyard/control/bin/sh /gpuyard/scripts/warden </dev/null >/dev/null 2>&1 &
gpuyard_warden=$!
. /gpuyard/scripts/init
