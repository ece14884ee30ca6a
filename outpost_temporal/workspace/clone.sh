# Makes the clone.
#
#   clone.sh checkout BASE BRANCH
#   clone.sh copy                     (brings in the files that `copy` names)

. "$(dirname "$0")/common.sh"

checkout() {
    new_git_dir .git "$1"
    git symbolic-ref HEAD "refs/heads/$2"
    git update-ref HEAD "$1"
    git -c checkout.workers=0 read-tree -u --reset HEAD
}

copy() { cp -RPp "$control/copy/." .; }

"$@"
