#!/bin/sh
# The calls that a billing system makes. In a real one, use your language's JSON and URL encoders.
set -eu

call_api() {
    method=$1 path=$2
    shift 2
    curl --silent --show-error --fail-with-body --request "$method" "${DUEBOOK_URL:-http://127.0.0.1:8000}/v1/$path" \
        --header "Authorization: Bearer $DUEBOOK_API_TOKEN" "$@"
}

case ${1:-} in
    renews)
        call_api PUT "schedules/renewal/$2" \
            --json "{\"to\": \"$3\", \"tz\": \"$4\", \"deadline\": \"$5\", \"repeat\": \"${6:-}\"}" ;;
    cancelled) call_api DELETE "schedules/renewal/$2" ;;
    proof) call_api GET "proof?notice=renewal&id=$2" ;;
    *) echo "usage: $0 renews ID ADDRESS ZONE DATE [PERIOD] | cancelled ID | proof ID" >&2 && exit 2 ;;
esac
