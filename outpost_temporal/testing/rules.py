"""How the conformance suites fail."""


def require(condition: bool, rule: str) -> None:
    """Unlike `assert`, this holds under `python -O`."""
    if not condition:
        raise AssertionError(rule)
