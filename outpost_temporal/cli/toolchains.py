"""Which commands set a project up and check it, to judge by the files at its top."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

_PYTEST = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt")


@dataclass(frozen=True)
class Toolchain:
    language: str
    marker: str
    """The file that gives it away."""
    setup: str | None
    check: str | None


@dataclass(frozen=True)
class Found:
    setup: list[str]
    check: str | None
    markers: list[str]


_VENV = "python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install"
_TOOLCHAINS = (  # Of each language, the first that is found counts.
    Toolchain("node", "pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"),
    Toolchain("node", "yarn.lock", "yarn install --frozen-lockfile", "yarn test"),
    Toolchain("node", "bun.lock", "bun install --frozen-lockfile", "bun run test"),
    Toolchain("node", "package-lock.json", "npm ci", "npm test"),
    Toolchain("node", "package.json", "npm install --no-package-lock", "npm test"),
    Toolchain("python", "uv.lock", "uv sync --locked --all-extras", "uv run pytest"),
    Toolchain("python", "poetry.lock", "poetry install", "poetry run pytest"),
    Toolchain(
        "python",
        "requirements-dev.txt",
        f"{_VENV} pytest -r requirements-dev.txt",
        ".venv/bin/python -m pytest",
    ),
    Toolchain(
        "python", "requirements.txt", f"{_VENV} pytest -r requirements.txt", ".venv/bin/python -m pytest"
    ),
    Toolchain("python", "pyproject.toml", f"{_VENV} pytest -e .", ".venv/bin/python -m pytest"),
    Toolchain("rust", "Cargo.toml", "cargo fetch", "cargo test"),
    Toolchain("go", "go.mod", "go mod download", "go test ./..."),
    Toolchain("ruby", "Gemfile", "bundle install", "bundle exec rake test"),
    Toolchain("elixir", "mix.exs", "mix deps.get", "mix test"),
    Toolchain("java", "gradlew", None, "./gradlew test"),
    Toolchain("java", "mvnw", None, "./mvnw test"),
    Toolchain("java", "pom.xml", None, "mvn test"),
)


def find_commands(project: Path) -> Found:
    """A Makefile's `test` or `check` target stands for the checks of all languages."""
    by_language: dict[str, Toolchain] = {}
    for toolchain in _TOOLCHAINS:
        if (project / toolchain.marker).is_file():
            by_language.setdefault(toolchain.language, toolchain)
    found = by_language.values()
    setup, markers = [each.setup for each in found if each.setup], [each.marker for each in found]
    for target in ("test", "check"):
        if re.search(rf"^{target}[ \t]*:(?!:?=)", _text(project / "Makefile"), re.MULTILINE):
            return Found(setup, f"make {target}", [*markers, "Makefile"])
    checks = [each.check for each in found if each.check and _has_tests(project, each.language)]
    return Found(setup, " && ".join(checks) or None, markers)


def _has_tests(project: Path, language: str) -> bool:
    """Whether the language's usual check has anything to run. One that cannot pass would fail every dispatch."""
    match language:
        case "node":
            try:
                script = json.loads(_text(project / "package.json"))["scripts"]["test"]
            except (ValueError, KeyError, TypeError):
                return False
            return "no test specified" not in str(script)  # As `npm init` writes it.
        case "python":
            return any("pytest" in _text(project / name) for name in _PYTEST)
        case "ruby":
            return (project / "Rakefile").is_file() and (project / "test").is_dir()
    return True


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
