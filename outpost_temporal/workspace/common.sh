# What clone.sh and save.sh share. They run in the sandbox, at the top of the workspace.

set -e
control=${0%/*}

# The user's git config is in control/gitconfig, as far as it applies. Nothing else of theirs may count.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_DEFAULT_REF_FORMAT=files GIT_ALLOW_PROTOCOL=none LC_ALL=C

git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false \
        -c core.excludesFile=/dev/null -c core.attributesFile="$control/attributes" "$@"
}

# new_git_dir FOLDER BASE: make a git folder from the files that the worker has staged.
new_git_dir() (
    export GIT_DIR="$1"
    rm -rf "$1"
    git init -q --template= --object-format="$([ ${#2} = 64 ] && echo sha256 || echo sha1)"
    mkdir -p "$1/info" "$1/hooks"
    cp -R "$control/git/." "$1"
    git config core.bare false
    # The worker's settings come first, so that those of `setup` and of the agent overrule them.
    settings=$(cat "$1/config")
    printf '[include]\n\tpath = ../../control/gitconfig\n%s\n' "$settings" >"$1/config"
)

# Write HEAD's files. If a required content filter cannot run here, as when its key is not in the sandbox, its files
# are written as they are stored, and "unfiltered" is printed. The agent's git is told to pass over them, as it would
# fail on them. The save does not, so a change to one is still noticed.
check_out() {
    filters=$(git config --name-only --get-regexp '^filter\..*\.required$' | grep -vx filter.lfs.required) || {
        git -c checkout.workers=0 read-tree -u --reset HEAD
        return
    }
    git -c checkout.workers=0 read-tree -u --reset HEAD || (
        export GIT_CONFIG_COUNT=0
        IFS='
'
        set -f --
        for key in $filters; do
            export "GIT_CONFIG_KEY_$GIT_CONFIG_COUNT=$key" "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT=false"
            GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))
            name=${key#filter.}
            set -- "$@" ":(attr:filter=${name%.required})"
        done
        git read-tree -u --reset HEAD
        git ls-files -z -- "$@" | git update-index -z --assume-unchanged --stdin
        echo unfiltered
    )
}
