# Keeps a pod's folders within the agent's reach after the job has ended, and passes on the job's standard error.
leaving= relay=
trap 'leaving=1' TERM

if [ "$1" = apart ]; then
  sh /gpuyard/scripts/warden apart >/dev/null 2>&1 &
else
  cat /gpuyard/control/errors &
  relay=$!
fi
exec 2>/dev/null

# A node holds a line back until its newline, which would hide a progress bar. The agent takes these newlines out.
show_unfinished_line() {
  { read -r _ && read -r _ written; } <"/proc/$relay/io" || return
  [ "$written" = "${shown:-0}" ] || printf '\036\037\n'
  shown=$written
}

until [ "$leaving" ]; do
  sleep 2 &
  wait $!
  [ "$relay" ] && show_unfinished_line
done

# The relay ends with the job. Opening its pipe frees one that still waits for a job that never began.
[ "$relay" ] && true 3<>/gpuyard/control/errors && wait "$relay"
exit 0
