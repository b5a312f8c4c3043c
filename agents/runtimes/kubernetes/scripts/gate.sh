# A pod's first container. It lays out /gpuyard, and lends its busybox to the job's container.
# With `hold` it also stays until the order to run, since nothing can hold back an image's own command.
set -e
trap 'exit 143' TERM
if grep -q '/ld-[^/]*$' /proc/$$/maps; then
  echo "its busybox is not linked statically" >/dev/termination-log
  exit 1
fi

cd /gpuyard
mkdir -p work outputs home checkpoint control/bin control/gang
cp /proc/$$/exe control/bin/busybox
/gpuyard/control/bin/busybox --install -s /gpuyard/control/bin
cp scripts/secrets control/secrets
mkfifo control/errors control/bell
: >control/hosts
: >control/unconnected

while [ "$1" = hold ] && [ -e control/unconnected ]; do sleep 0.2; done
