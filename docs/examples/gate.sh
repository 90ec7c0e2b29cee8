#!/bin/sh
# The gate with only curl and jq:  gate.sh PROJECT HEAD [DEVICE]...
# It exits as `opwatch-agent gate` does, and waits for up to $WAIT seconds.
set -u
project=$(jq -rn --arg name "$1" '$name | @uri') head=$2
shift 2
for device do
    shift
    set -- "$@" --data-urlencode "require=$device"
done
deadline=$(($(date +%s) + ${WAIT:-0}))

while :; do
    answer=$(curl --silent --show-error --fail --retry 5 --get \
        ${OPWATCH_TOKEN:+--oauth2-bearer "$OPWATCH_TOKEN"} \
        --data-urlencode "head=$head" "$@" "$OPWATCH_URL/api/v1/projects/$project/gate") || exit 2
    verdict=$(printf '%s' "$answer" | jq -r .verdict)
    if [ "$verdict" != pending ] || [ "$(date +%s)" -ge "$deadline" ]; then
        break
    fi
    sleep 10
done

printf '%s' "$answer" | jq -r '"\(.verdict): \(.reason)"'
case $verdict in
    pass) exit 0 ;;
    fail) exit 1 ;;
    pending | no_baseline) exit 3 ;;
    *) exit 2 ;;
esac
