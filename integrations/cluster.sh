#!/usr/bin/env bash
# Takes a sharded filter through a cluster's life, on servers that it starts on 127.0.0.1 and stops.
#
# Usage: cluster.sh [ITEMS]    (10 million by default)

export SKIPSTONE_ITEMS=${1:-10000000}
: "${SKIPSTONE_PROFILE:=release}"
# shellcheck source=setup.sh
source "$(dirname "$0")/setup.sh"
exec pytest -qs tests/test_scenario.py
