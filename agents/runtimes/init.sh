# Process 1 of a job's container, for any POSIX shell. Its arguments are the job's command.
#
# A shell does not pass SIGTERM on, and a container ends with its first process. So this script signals the job's
# shells and the programs that they started, once each, and stays until all have ended. A program's own workers are
# for it to stop; they are signalled only if it leaves them behind. The process runtime's supervisor does the same.

trap 'gpuyard_stopping=1' TERM
(
  # A background command starts out deaf to SIGINT and SIGQUIT. Bash's trap undoes that; other shells need GNU env.
  trap - INT QUIT
  if /usr/bin/env --default-signal=INT,QUIT /bin/sh -c : 2>/dev/null; then
    set -- /usr/bin/env --default-signal=INT,QUIT /bin/sh -c 'exec "$@"' sh "$@"
  fi
  while [ -e /gpuyard/control/unconnected ]; do sleep 0.05 || sleep 1; done 2>/dev/null
  . /gpuyard/control/secrets
  exec "$@"
) &
job=$!
exec 2>/dev/null

# The network's counts go with the container, so its last ones are left for the agent.
leave_counts() { while read -r line; do echo "$line"; done </proc/net/dev >/gpuyard/traffic; }
trap 'leave_counts; [ -z "$gpuyard_warden" ] || gpuyard_linger' EXIT

# Sets `children` to the living children of process $1. A pod's warden is no part of the job.
find_children() {
  children=
  for entry in /proc/[0-9]*; do
    [ "$entry" != "/proc/$gpuyard_warden" ] && read -r stat <"$entry/stat" || continue
    case ${stat##*) } in
      Z*) ;;
      ?" $1 "*) children="$children ${entry#/proc/}" ;;
    esac
  done
}

is_shell() {
  [ "/proc/$1/exe" -ef /bin/sh ] || [ "/proc/$1/exe" -ef /bin/bash ] || case $name in
    sh | ash | bash | dash | ksh | zsh) ;;
    *) false ;;
  esac
}

# The `tee` of `train | tee log` ends with its input. Killing it would break the program's last words.
is_filter() {
  case $name in
    awk | cat | grep | gzip | sed | tee | tr | ts) [ -p "/proc/$1/fd/0" ] ;;
    *) false ;;
  esac
}

# Adds to `targets` each given process that has had no signal, and with `through_shells` what its shell started.
choose() {
  for pid; do
    case "$signalled " in *" $pid "*) continue ;; esac
    read -r name <"/proc/$pid/comm" || continue
    is_filter "$pid" && continue
    targets="$targets $pid" signalled="$signalled $pid"
    if [ "$through_shells" ] && is_shell "$pid"; then
      find_children "$pid"
      choose $children
    fi
  done
}

if [ -z "$gpuyard_stopping" ]; then
  wait "$job"
  code=$?
  [ "$gpuyard_stopping" ] || exit "$code"
fi

trap '' TERM
signalled= through_shells=1
while find_children 1 && [ "$children" ]; do
  targets=
  choose $children
  [ "$targets" ] && kill -TERM $targets
  through_shells=
  sleep 0.05 || sleep 1
done
wait "$job"
code=$?

# If the engine or the host sent the signal, a job that saved and exited with 0 has still not finished its work.
[ -e /gpuyard/control/stop ] || code=143
exit "$code"
