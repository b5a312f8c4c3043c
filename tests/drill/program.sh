# What every job of the drill runs. It prints numbered lines, and testifies to each in a file on shared storage.
me=$GPUYARD_ARRAY_INDEX.$GPUYARD_ATTEMPT.$GPUYARD_NODE_RANK
exec 3>>"/witness/$GPUYARD_JOB_ID.$me"
echo "start $EPOCHREALTIME $NVIDIA_VISIBLE_DEVICES" >&3
n=0
while [ $n -lt "$STEPS" ] || { [ "$LASTS" ] && [ ! -e "/witness/end-$GPUYARD_JOB_ID" ]; }; do
  n=$((n + 1))
  printf '%s %s %0500d\n' "$me" $n 0
  printf '%s %s\n' "$me" $n >&2
  echo "$n $EPOCHREALTIME" >&3
  sleep 0.25
done
echo "exit $EPOCHREALTIME" >&3
[ "$GPUYARD_ATTEMPT" -gt "$FAILURES" ] || exit 3
