# Makes the clone.
#
#   clone.sh checkout BASE BRANCH
#   clone.sh copy                     (brings in the files that `copy` names)

. "${0%/*}/common.sh"

checkout() {
    new_git_dir .git "$1"
    git symbolic-ref HEAD "refs/heads/$2"
    git update-ref HEAD "$1"
    check_out
}

copy() { cp -RPp "$control/copy/." .; }

"$@"
