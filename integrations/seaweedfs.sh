# shellcheck shell=bash
# Finds or installs the S3 server that the tests of object storage run. It needs `$target`.
#
# SKIPSTONE_WEED  SeaweedFS's program. By default it comes from conda-forge, with micromamba.

if [[ -z ${SKIPSTONE_WEED:-} ]] && ! SKIPSTONE_WEED=$(command -v weed); then
    SKIPSTONE_WEED=${target:?}/integrations/seaweedfs/bin/weed
    [[ -x $SKIPSTONE_WEED ]] ||
        micromamba create -qy -p "${SKIPSTONE_WEED%/bin/weed}" --override-channels -c conda-forge seaweedfs=4.18
fi
export SKIPSTONE_WEED
