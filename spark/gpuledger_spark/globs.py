"""The configuration's patterns: `*`, `?`, `[a-z]`, `[!a-z]` and `**`."""

import re
from functools import cache

_TOKEN = re.compile(r"\*\*/?|\[(!?)(.[^\]]*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)
_WILDCARDS = {"*": ".*", "?": ".", "**": ".*", "**/": r"(?:.*/|.*\Z)?"}


def matches(pattern: str | None, text: str, any_case: bool = False) -> bool:
    """No pattern matches anything. Only ASCII has a case."""
    return pattern is None or _compiled(pattern, any_case).fullmatch(text) is not None


def _ranges(members: list[tuple[str, str]], any_case: bool) -> str:
    letters = [own for own in members if any_case and "".join(own).isascii() and "".join(own).isalpha()]
    members = members + [(case(first), case(last)) for first, last in letters for case in (str.lower, str.upper)]
    ranges = "".join(f"{re.escape(first)}-{re.escape(last)}" for first, last in members if first <= last)
    return f"[{ranges}]" if ranges else "(?!)"


@cache
def _compiled(pattern: str, any_case: bool) -> re.Pattern[str]:
    def translated(token: re.Match[str]) -> str:
        if token[2] is None:
            return _WILDCARDS.get(token[0]) or _ranges([(token[0], token[0])], any_case)
        ranges = _ranges([(first, last or first) for first, last in _MEMBER.findall(token[2])], any_case)
        return f"(?!{ranges})." if token[1] else ranges

    return re.compile(_TOKEN.sub(translated, pattern), re.DOTALL)
