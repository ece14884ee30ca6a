# What clone.sh and save.sh share. They run in the sandbox, at the top of the workspace.

set -e
control=$(dirname "$0")

# The user's git config is in control/gitconfig, as far as it applies. Nothing else of theirs may count.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_DEFAULT_REF_FORMAT=files GIT_ALLOW_PROTOCOL=none LC_ALL=C

git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false \
        -c core.excludesFile=/dev/null -c core.attributesFile=/dev/null "$@"
}

# new_git_dir FOLDER BASE: make a git folder from the files that the worker has staged.
new_git_dir() (
    export GIT_DIR="$1"
    rm -rf "$1"
    git init -q --template= --object-format="$([ ${#2} = 64 ] && echo sha256 || echo sha1)"
    mkdir -p "$1/info" "$1/hooks"
    cp -R "$control/git/." "$1"
    git config core.bare false
    git config include.path ../../control/gitconfig
)
