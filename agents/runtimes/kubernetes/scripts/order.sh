# Lets the job run for $1 more seconds, with $2 of grace. With none left, it stops it. It may be said again.
set -e
PATH=$PATH:/gpuyard/control/bin
cd /gpuyard/control
read -r now _ </proc/uptime
echo "$((${now%.*} + $1)) $2" >deadline.new
mv deadline.new deadline
echo 1<>bell
[ "$1" = 0 ] || rm -f unconnected
