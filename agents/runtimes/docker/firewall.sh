# Loads /rules/iptables and /rules/ip6tables. $1 begins the names of this agent's chains, and $2 those of jobs' bridges.
# A bridge that an early agent made has the engine's own kind of name.
set -e
export XTABLES_LOCKFILE=/lock

hook() {
  "$tool" -t mangle -C "$@" 2>/dev/null || "$tool" -t mangle -I "$@"
}

for tool in iptables ip6tables; do
  [ $tool = iptables ] || [ -e /proc/net/if_inet6 ] || continue
  $tool-restore --noflush </rules/$tool
  for bridges in "$2+" $(grep -q -- ' -i br-' /rules/$tool && echo br-+); do
    hook PREROUTING -i "$bridges" -j "$1FROM"
    hook FORWARD -o "$bridges" -j "$1TO"
  done
  for chain in $($tool -t mangle -S | sed -n "s/^-N \($1.*\)/\1/p"); do
    grep -q "^:$chain " /rules/$tool || { $tool -t mangle -F "$chain" && $tool -t mangle -X "$chain"; }
  done
done
