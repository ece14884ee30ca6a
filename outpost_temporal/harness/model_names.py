"""What a model's name says about the requests that it takes.

Clouds and routers put their own words around a name, as in `us.anthropic.claude-opus-5-5` and `openai/gpt-5.5`, so
each rule looks inside it. A name that no rule knows gets the plain form of each API.
"""

import re

from outpost_temporal.domain.model import Model

Version = tuple[int, int]


def _has(name: str, pattern: str) -> bool:
    return re.search(rf"(?<![a-z0-9])(?:{pattern})", name.lower()) is not None


def _version(name: str, family: str) -> Version | None:
    found = re.search(rf"{family}-(?:[a-z]+-)?(\d)(?:[-.](\d))?(?![\db])", name.lower())
    return (int(found[1]), int(found[2] or 0)) if found else None


def claude_version(name: str) -> Version | None:
    return _version(name, "claude")


def gpt_version(name: str) -> Version | None:
    return _version(name, "gpt")


def is_openai(name: str) -> bool:
    """Whether it is one of OpenAI's own models, under OpenAI's own name for it."""
    return re.match(r"gpt-\d|o\d", name) is not None


def is_mistral(name: str) -> bool:
    return _has(name, "(mi[sx]|dev|magi|code|mini|pix)s?tral")


def is_deepseek(name: str) -> bool:
    return _has(name, "deepseek")


def is_gemini(name: str) -> bool:
    return _has(name, "gemini-")


def takes_images(model: Model) -> bool:
    if model.images is not None:
        return model.images
    return _has(model.name, r"claude-|gemini-|gpt-(4o|4\.1|[5-9])|o4|o3(?!-mini)|pixtral")


def always_reasons(name: str) -> bool:
    """Whether its vendor refuses a request to switch reasoning off."""
    if (claude := claude_version(name)) is not None:
        return claude >= (5, 5) or _has(name, "fable|mythos")
    if (gpt := gpt_version(name)) is not None:
        return gpt == (5, 0) or (gpt > (5, 0) and _has(name, "pro|codex"))
    return _has(name, r"o\d(-|$)|gemini-(2\.5-pro|[3-9])")


def never_reasons(name: str) -> bool:
    """Whether its vendor refuses any reasoning option."""
    return (gpt_version(name) or (5, 0)) < (5, 0)


def binds_thinking(name: str) -> bool:
    """Whether, over Anthropic's API, it refuses a thinking block once anything before that block has changed.

    An unknown name may be an alias of such a model. The other makers who serve this API want all thinking back.
    """
    if (claude := claude_version(name)) is not None:
        return claude > (5, 0)
    return not _has(name, "deepseek|kimi|glm|minimax|qwen")
