# The clone's filter for Git LFS files, so that the sandbox needs no git-lfs and no network.
#
#   lfs.sh clean      turns content into a pointer, and keeps the content
#   lfs.sh smudge     turns a pointer into content, if that is here
#
# The worker's objects are in control/lfs, and new ones go to output/lfs. That is laid out as git-lfs expects, with
# links to the worker's objects, because an agent's git uses git-lfs instead where the machine's config names it.

set -e
control=${0%/*}
storage=${control%/*}/output/lfs
draft=$storage/draft-$$

pointer() { printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$1" "$2"; }

# Whether the input is a pointer. If so, this sets `oid`.
is_pointer() {
    [ "$size" -lt 1024 ] && grep -q '^version https://git-lfs\.github\.com/spec/v1' "$draft" || return 1
    set -f
    set -- $(tr -d '\r\000' <"$draft")
    oid=${4#sha256:}
    [ $# = 6 ] && [ "$1 $3 $5 ${#oid}" = 'version oid size 64' ] || return 1
    case $oid$6 in *[!0-9a-f]*) return 1 ;; esac
}

# Set `object` to the place for `oid`, and link that to the worker's copy if there is one.
locate() {
    rest=${oid#??}
    object=$storage/objects/${oid%"$rest"}/${rest%"${rest#??}"}/$oid
    [ -d "${object%/*}" ] || mkdir -p "${object%/*}"
    [ -e "$object" ] || [ ! -f "$control/lfs/$oid" ] || ln -s "$control/lfs/$oid" "$object" || [ -e "$object" ]
}

clean() {
    if [ "$size" = 0 ] || is_pointer; then cat "$draft" && return; fi
    if command -v sha256sum >/dev/null; then oid=$(sha256sum <"$draft"); else oid=$(shasum -a 256 <"$draft"); fi
    oid=${oid%% *}
    locate
    [ -f "$control/lfs/$oid" ] || mv -f "$draft" "$object"
    pointer "$oid" "$size"
}

smudge() {
    object=
    if is_pointer; then locate; fi
    if [ -f "$object" ]; then cat "$object"; else cat "$draft"; fi
}

[ -d "$storage" ] || mkdir -p "$storage"
trap 'rm -f "$draft"' EXIT
cat >"$draft"
size=$(($(wc -c <"$draft")))
"$1"
