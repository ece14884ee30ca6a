"""Which forge, API and repository a git URL means."""

import pytest

from outpost_temporal import OutpostError
from outpost_temporal.forge import Location

GITHUB = "https://api.github.com"


@pytest.mark.parametrize(
    ("url", "forge", "api_url"),
    [
        ("https://github.com/acme/shop.js", "github", GITHUB),
        ("https://github.com/acme/shop.js.git", "github", GITHUB),
        ("https://www.GitHub.com/acme/shop.js/", "github", GITHUB),
        ("https://ann@github.com/acme/shop.js.git", "github", GITHUB),
        ("git@github.com:acme/shop.js.git", "github", GITHUB),
        ("ssh://git@github.com/acme/shop.js.git", "github", GITHUB),
        ("ssh://git@ssh.github.com:443/acme/shop.js.git", "github", GITHUB),
        ("https://acme.ghe.com/acme/shop.js", "github", "https://api.acme.ghe.com"),
        ("acme@acme.ghe.com:acme/shop.js.git", "github", "https://api.acme.ghe.com"),
        ("https://github.example:8443/acme/shop.js", "github", "https://github.example:8443/api/v3"),
        ("git@github.example:acme/shop.js.git", "github", "https://github.example/api/v3"),
        ("https://codeberg.org/acme/shop.js.git", "gitea", "https://codeberg.org/api/v1"),
        ("https://ann@git.example/acme/shop.js.git", "gitea", "https://git.example/api/v1"),
        ("http://git.example:3000/gitea/acme/shop.js", "gitea", "http://git.example:3000/gitea/api/v1"),
        ("ssh://git@git.example:2222/acme/shop.js.git", "gitea", "https://git.example/api/v1"),
    ],
)
def test_a_url_names_its_forge_its_api_and_its_repository(url, forge, api_url):
    assert Location.of(url) == Location(forge, api_url, "acme/shop.js")


def test_the_forge_and_its_api_can_be_given():
    url = "https://code.example/acme/shop"
    assert Location.of(url, "github") == Location("github", "https://code.example/api/v3", "acme/shop")
    assert Location.of(url, api_url="http://inside:3000/api/v1").api_url == "http://inside:3000/api/v1"


@pytest.mark.parametrize(
    "url", ["https://github.com/acme", "/srv/git/shop.git", "file:///srv/acme/shop", "code/acme/shop", "shop"]
)
def test_a_url_with_no_forge_in_it_is_refused(url):
    with pytest.raises(OutpostError, match="must end in owner/name"):
        Location.of(url)
