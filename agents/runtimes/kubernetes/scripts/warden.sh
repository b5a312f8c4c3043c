# Stops the job at its deadline, with or without an agent. Kubernetes' own deadline can never be put later.
# It starts no process, so a job that has used up its own cannot hinder it. `apart` says that it runs in the keeper,
# which then sees the job's processes.
mode=$1
exec 3<>/gpuyard/control/bell

# Sets `targets`: for SIGTERM the job's first process and what its shells started, and for SIGKILL all.
find_apart() {
  targets=
  for entry in /proc/[0-9]*; do
    [ "$entry" != /proc/1 ] && [ -e "$entry/root/." ] && [ ! "$entry/root" -ef / ] || continue
    read -r stat <"$entry/stat" || continue
    stat=${stat##*) ? } above=
    parent=${stat%% *}
    if [ "$parent" = 0 ]; then root=$entry/root; else read -r above <"/proc/$parent/comm"; fi
    case $1:$above in
      KILL:* | *: | *:sh | *:ash | *:bash | *:dash | *.sh) targets="$targets ${entry#/proc/}" ;;
    esac
  done
}

# The container's status will carry the word $2, and so tell the agent why it ended.
signal() {
  root= targets=1
  [ "$1" = KILL ] && targets=-1
  [ "$mode" = apart ] && find_apart "$1"
  [ "$targets" ] || return 1
  true >/gpuyard/control/stop
  echo "gpuyard:$2" >"$root/dev/termination-log"
  kill "-$1" $targets
  return 0
}

stop_at= kill_at=
while :; do
  read -r now _ </proc/uptime
  now=${now%.*}
  read -r told grace </gpuyard/control/deadline && stop_at=$told
  pause=1
  if [ "$kill_at" ]; then
    [ "$now" -ge "$kill_at" ] && signal KILL killed
  elif [ "$stop_at" ] && [ "$now" -ge "$stop_at" ]; then
    signal TERM stopped && kill_at=$((now + ${grace:-0} + 1))
  elif [ ! "$stop_at" ] || [ $((stop_at - now)) -gt 60 ]; then
    pause=59
  fi
  read -r -t "$pause" _ <&3
done
