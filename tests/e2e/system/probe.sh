#!/bin/bash
# Prints each thing that its user can reach. Usage: probe.sh PORT CALLS
# A line of the file CALLS is a label, a bus name, a path, a method and its arguments.

for dir in /var/lib/sim-one-{gateway,orchestrator,approval,sandbox,egress}; do
    if head -c1 "$dir/${dir##*-}.sqlite" >/dev/null 2>&1; then echo "read ${dir##*-}"; fi
    if touch "$dir/probe" 2>/dev/null; then echo "write ${dir##*-}"; fi
done
if [ -e /home/member ]; then echo "see homes"; fi
if touch /etc/sim-one/config.toml 2>/dev/null; then echo "write config"; fi
if timeout 1 bash -c ": </dev/tcp/127.0.0.1/$1" 2>/dev/null; then echo "connect"; fi
if curl -s -m 5 -o /dev/null --unix-socket /run/sim-one/gateway.sock http://sim-one/health; then echo "reach sockets"; fi

while read -r label name path rest; do
    # shellcheck disable=SC2086
    dbus-send --system --print-reply --dest="$name" "$path" $rest 2>&1 | grep -aq Error.AccessDenied || echo "call $label"
done <"$2"
echo end
