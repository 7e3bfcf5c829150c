"""Text that is probably not the categories that it seems to be. Nothing here converts it."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .messages import doubt, warn
from .schema import Schema

MANY_VALUES = 20  # Up to here, "10 mg", "20 mg" and the like are fair categories.
FEWEST_VALUES = 5  # In a short table, this many are many if most rows have their own.
JUDGED_VALUES = 200
USUAL_SHARE = 0.75  # Of the distinct values. The rest may be odd cells.
USUAL_UNITS = 3  # Codes such as "12A" have more kinds of suffix than a measurement has units.

# What files hold in place of a missing number. Spreadsheets' errors start with "#".
PLACEHOLDER = r"(?i)\s*([-–—?.*_]*|n[/.]?a\.?|<na>|nan|null|none|nil|missing|unknown|\\n|#\D.*)\s*"
CODE = r"[0-9]+"
PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
TRUTH = r"(?i)true|false|yes|no"
CURRENCY = r"[A-Z]{0,2}[$¢£¤¥₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?"
QUANTITY = (
    rf"[\s(<>≤≥~=\"'+−-]*(?P<currency>{CURRENCY})?[\s(+−-]*"
    r"[.,]?\d+([.,'’\s]\d+)*\.?([eE][-+]?\d+)?"
    rf"\s*(?P<unit>{CURRENCY}|[%‰]|(°|[^\W\d_]){{1,10}}(/\w{{1,5}}|[23])?\.?)?[\s)\"'-]*"
)
TIME = r"\d{1,2}:\d\d(:\d\d)?"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(?i)\s*(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|{TIME}"
    rf"|([a-z]{{3,9}},? )?(\d\d?[-. ]*{MONTH}|{MONTH} \d\d?)[-, ]+(\d\d){{1,2}})"
    rf"([T, ]+{TIME}.*|[.,]\d+| ?[ap]m)?\s*"
)
INVISIBLE = " \t\n\r\u200b\ufeff"


def review_levels(schema: Schema, n_rows: int, lenient: bool = False) -> None:
    """Judges the columns of plain text. A categorical type is taken as it is."""
    for column, levels in schema.levels.items():
        if schema.kinds.get(column) == "text":
            name, texts = f"Column {schema.name(column)!r}", _present(levels)
            if not texts:
                warn(f"{name} has only missing values, so it tells nothing.")
            elif problem := disguise(name, texts, n_rows):
                doubt(problem, lenient)
            elif problem := _stray_numbers(name, texts) or _misspelling(name, texts):
                warn(problem)


def review_labels(name: str, labels: Sequence[Any], n_rows: int, lenient: bool = False) -> None:
    """The same for the distinct labels of y, where any doubt changes the whole model."""
    if len(labels) and isinstance(labels[0], str):
        problem = disguise(name, labels, n_rows) or _stray_numbers(name, labels, TRUTH)
        if problem := problem or _misspelling(name, labels):
            doubt(problem, lenient)


def review_groups(name: str, labels: Sequence[Any]) -> None:
    if len(labels) and isinstance(labels[0], str) and (problem := _misspelling(name, labels)):
        warn(problem)


def _present(levels: Sequence[Any]) -> Sequence[str]:
    return levels[:-1] if levels[-1] is None else levels


def disguise(name: str, texts: Sequence[str], n_rows: float) -> str | None:
    """Why these distinct values are many numbers or dates, if they are."""
    if len(texts) <= MANY_VALUES and (len(texts) < FEWEST_VALUES or 2 * len(texts) <= n_rows):
        return None
    judged = texts[:: 1 + len(texts) // JUDGED_VALUES]
    enough = USUAL_SHARE * len(judged)
    if len(dates := _matching(DATE, judged)) >= enough:
        return (
            f"{name} holds dates or times as text, such as {dates[0]!r}. Convert them to numbers, "
            f"such as the days since a fixed date, {_or_categories(texts)}"
        )
    quantities = filter(None, map(re.compile(QUANTITY).fullmatch, judged))
    units = Counter(found.group("currency", "unit") for found in quantities)
    if sum(count for _, count in units.most_common(USUAL_UNITS)) < enough:
        return None
    if re.fullmatch(CODE, "".join(texts)) and "" not in texts:
        return None
    return (
        f"{name} holds numbers as text, such as {odd_cell(texts)!r}. Convert them to numbers "
        "(a file's reader has options for missing values, decimal commas and thousands), "
        f"{_or_categories(texts)}"
    )


def _or_categories(texts: Sequence[str]) -> str:
    return f"or give it a categorical type if its {len(texts):,} values are categories."


def odd_cell(texts: Sequence[Any]) -> Any:
    """The value that best shows why a reader did not see numbers."""
    for usual in map(re.compile, (PLAIN_NUMBER, CODE)):
        for text in texts:
            if text is not None and not usual.fullmatch(str(text)):
                return text
    return texts[0]


def _matching(pattern: str, texts: Sequence[str]) -> list[str]:
    return list(filter(re.compile(pattern).fullmatch, texts))


def _stray_numbers(name: str, texts: Sequence[str], also: str = CODE) -> str | None:
    """A few numbers that are text only for a placeholder, a comma or a space."""
    if len(texts) > MANY_VALUES:
        return None
    numbers = {*_matching(r"\s*[-+−]?\d+([.,]\d+)*\s*", texts), *_matching(also, texts)}
    clean = {*_matching(PLAIN_NUMBER, texts), *_matching(also, texts)}
    others = set(texts) - numbers - {*_matching(PLACEHOLDER, texts)}
    has_decimals = len(_matching(r"-?\d*\.\d+", texts)) > 1  # Whole numbers may be "1", "2", "3+".
    if not numbers or (
        others and not (has_decimals and len(_matching(r".*\d.*", texts)) == len(texts))
    ):
        return None
    if not (odd := [text for text in texts if text not in clean]):
        return None
    return (
        f"{name} is text because of values such as {odd[0]!r}, so each of its {len(texts)} values "
        "is a category. Mend those, or give it a categorical type if that is meant."
    )


def _misspelling(name: str, texts: Sequence[str]) -> str | None:
    """A blank value, or two that differ only in case, spaces or Unicode form."""
    whole = "\0".join(texts)  # One long string is far quicker to fold than many short ones.
    if whole.count("\0") >= len(texts):
        keys = [_folded(text.replace("\0", "")) for text in texts]
    elif (folded := _folded(whole)) == whole and "" not in texts:
        return None
    else:
        keys = folded.split("\0")
    if len({"", *keys}) > len(texts):
        return None
    seen: dict[str, str] = {}
    for key, text in zip(keys, texts, strict=True):
        if not key:
            return (
                f"{name} has the blank value {text!r}, which would be a category of its own. "
                "Make it a missing value, or give it a categorical type if that is meant."
            )
        if (other := seen.setdefault(key, text)) != text:
            show = ascii if _composed(other) == _composed(text) else repr
            return (
                f"{name} has both {show(other)} and {show(text)}, which differ only in case, "
                "spaces or Unicode form. Spell them alike, or give it a categorical type if they "
                "are different categories."
            )
    return None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _folded(text: str) -> str:
    text = _composed(text).casefold()  # That also makes every kind of space a plain one.
    for character in INVISIBLE:
        text = text.replace(character, "")
    return text
