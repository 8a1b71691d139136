"""Choosing which columns play which part."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from rlx.core.errors import DataError, suggest
from rlx.data.settings import Column, TableSettings

Choice = dict[str, list[int]]
"""The positions of the columns under each key, and under `date` a column of days beside the time."""

_SINGLE = {
    "reward": ("rewards?|rews?",),
    "terminal": ("(is)?(terminals?|terminateds?|terminations?)", "(is)?dones?"),
    "truncated": ("(is)?(truncateds?|truncations?|timeouts?|timedout)",),
    "episode": ("(episodes?|eps?|traj|trajectory)(id|index|idx|number|num|no)?",),
    "time": (
        "timestamp|datetime",
        "time(s|sec|secs|seconds|ms|min|h|utc)?",
        "date",
        "(time)?steps?|step(id|index|number)|iteration|transitionnumber",
    ),
}
"""Patterns for each key's usual names, the most trusted first."""
_LISTS = ("observations", "actions", "next_observations")
_OBSERVATION = re.compile(r"(obs|observations?|states?)(?![a-z])|statefeature")
_ACTION = re.compile(r"(acts?|actions?)(?![a-z])")
_ABOUT_ACTIONS = re.compile(r"_(prob|probs|probability|probabilities|logp|log|logits|dist|mask)(_|$)")
_NEXT = re.compile(r"^next_?|^new_(?=obs|state)|_next(?![a-z])")
_INDEX = re.compile(r"|#|unnamed:\d+|index|indexlevel\d+|level0")


def key(name: str) -> str:
    """What is left of a name once letter case, spaces and underscores are set aside."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def _bare(name: str) -> str:
    """Without units in brackets, or any punctuation."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold())


def is_known(name: str, settings: TableSettings) -> bool:
    """Whether a cell is one of the usual names, or one that the settings give."""
    given = [getattr(settings, role) for role in _SINGLE]
    given += [item for role in _LISTS for item in getattr(settings, role) or ()]
    words = _words(name)
    return (
        any(re.fullmatch(pattern, _bare(name)) for patterns in _SINGLE.values() for pattern in patterns)
        or (len(name) < 40 and bool(_OBSERVATION.match(words) or _ACTION.match(words)))
        or any(isinstance(item, str) and key(item) == key(name) for item in given)
    )


def listed(names: Iterable[str]) -> str:
    names = [name or "(no name)" for name in names]
    return ", ".join(names[:30]) + (f" and {len(names) - 30:,} more" if len(names) > 30 else "")


def matching(name: str, names: list[str]) -> list[int]:
    """The columns that have exactly this name, or else nearly."""
    exact = [i for i, other in enumerate(names) if other.strip() == name.strip()]
    return exact or [i for i, other in enumerate(names) if key(other) == key(name)]


def choose(
    names: list[str],
    is_numeric: Callable[[int], bool],
    settings: TableSettings,
    warnings: list[str],
    needed: tuple[str, ...] = ("actions", "observations"),
) -> Choice:
    chosen = _given(names, settings, warnings)
    seen = set(chosen.get("observations", ()))  # an observation may also be the time, say
    taken = {i for role, columns in chosen.items() if role != "observations" for i in columns}
    days = [i for i, name in enumerate(names) if _bare(name) == "date"]
    free = [i for i, name in enumerate(names) if i not in taken and not _INDEX.fullmatch(key(name))]
    for role, patterns in _SINGLE.items():
        ranks = [[i for i in free if re.fullmatch(pattern, _bare(names[i]))] for pattern in patterns]
        found = [rank for rank in ranks if rank]
        free = [i for i in free if not any(i in rank for rank in found)]
        if role in chosen or not found:
            continue
        if len(found[0]) > 1:
            raise DataError(f"{listed(names[i] for i in found[0])} could each be data.{role}. Set it to one of them.")
        chosen[role] = found[0]
        if role == "terminal" and len(found) > 1:  # done, beside terminated, also marks the other ends
            chosen["done"] = found[1][:1]
    if done := chosen.pop("done", None):
        chosen.setdefault("truncated", done)
    if len(days) == 1 and chosen.get("time") and chosen["time"] != days:
        chosen["date"] = days

    free = [i for i in free if i not in seen]
    words = {i: _words(names[i]) for i in free}
    following = [i for i in free if _NEXT.search(words[i])]
    free = [i for i in free if i not in following and not re.match(r"prev(ious)?_(act|rew)", words[i])]
    free = [i for i in free if not ("act" in words[i] and _ABOUT_ACTIONS.search(words[i]))]
    if "actions" not in chosen:
        found_actions = [i for i in free if _ACTION.match(words[i])]
        chosen["actions"] = [i for i in found_actions if _ACTION.fullmatch(words[i])] or found_actions
        if others := [i for i in found_actions if i not in chosen["actions"]]:
            warnings.append(f"Not taken as actions: {listed(names[i] for i in others)}. Set data.actions to use them.")
        free = [i for i in free if i not in found_actions]
    if "observations" not in chosen:
        chosen["observations"] = _observations(names, free, is_numeric, warnings)
    for role in needed:
        if not chosen.get(role):
            raise DataError(
                f"It is not clear which columns are the {role}. Set data.{role} to their names or positions; "
                f"data.observations, data.reward, data.episode and data.time work likewise. "
                f"The columns, from position 0: {listed(names)}."
            )
    if "next_observations" not in chosen and following:
        chosen["next_observations"] = _paired(names, chosen["observations"], following, warnings)
    _check_overlap(names, chosen, warnings)
    return {role: columns for role, columns in chosen.items() if columns}


def _given(names: list[str], settings: TableSettings, warnings: list[str]) -> Choice:
    chosen: Choice = {}
    for role in (*_LISTS, *_SINGLE, "cost"):  # a column named cost may be money, so it is never taken unasked
        if (value := getattr(settings, role, None)) is None:
            continue
        items = value if role in _LISTS else (value,)
        chosen[role] = [i for item in items for i in _select(item, names, role)]
        if role not in _LISTS and len(chosen[role]) > 1:
            raise DataError(f"data.{role} must be one column, but matches {listed(names[i] for i in chosen[role])}.")
        if _INDEX.fullmatch(key(names[0])) and any(re.fullmatch(r"[\d:]+", str(item)) for item in items):
            warnings.append(
                f"The first column looks like a saved index, and counts as position 0, so data.{role} is "
                f"{listed(names[i] for i in chosen[role])}. If that is not meant, give names."
            )
    return chosen


def _select(item: Column, names: list[str], role: str) -> list[int]:
    if isinstance(item, str) and (found := matching(item, names)):
        if len(found) > 1:
            raise DataError(
                f"data.{role} names {item!r}, which matches the columns at positions {listed(map(str, found))} "
                f"({listed(names[i] for i in found)}). Give the exact name, or the position."
            )
        return found
    text, count = str(item).strip(), len(names)
    if text.lower() == "none":
        return []
    beyond = f"data.{role} has {text}, but the table's positions run from 0 to {count - 1}: {listed(names)}."
    if re.fullmatch(r"-?\d+", text):
        if not -count <= int(text) < count:
            raise DataError(beyond)
        return [int(text) % count]
    if span := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        start, stop = (None if end is None else int(end) for end in span.groups())
        found = list(range(count)[start:stop])
        if not found or max(abs(start or 0), abs(stop or 0)) > count:
            raise DataError(f"{beyond} A range stops before its second number.")
        return found
    for form in (lambda name: re.sub(r"[\s_]+", "_", name.strip().casefold()), key):
        pattern = ".*".join(map(re.escape, form(text).split("*"))) + r"(\..+)?"  # or the fields of a nested object
        if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, form(name), re.S)]:
            return found
    raise DataError(
        f"data.{role} names {text!r}, and no column matches. {suggest(text, names)} The columns: {listed(names)}."
    )


def _observations(
    names: list[str], free: list[int], is_numeric: Callable[[int], bool], warnings: list[str]
) -> list[int]:
    usual = [i for i in free if _OBSERVATION.match(_words(names[i]))]
    others = [i for i in free if i not in usual and is_numeric(i)]
    if usual and others:
        warnings.append(
            f"These numeric columns are not used: {listed(names[i] for i in others)}. "
            "If the policy should see them, list them with the others in data.observations."
        )
    elif others:
        warnings.append(
            f"The remaining numeric columns were taken as the observations: {listed(names[i] for i in others)}. "
            "Set data.observations if the policy will not have all of them when it acts."
        )
    return usual or others


def _paired(names: list[str], observations: list[int], following: list[int], warnings: list[str]) -> list[int]:
    """Each observation's next value, matched by name and never by order."""

    def stem(i: int) -> str:
        return re.sub(r"^(observations?|states?)", "obs", key(_NEXT.sub("", _words(names[i]))))

    by_stem = {stem(i): i for i in following}
    stems = [stem(i) for i in observations]
    if len(by_stem) == len(following) and len(set(stems)) == len(stems) and all(s in by_stem for s in stems):
        return [by_stem[s] for s in stems]
    warnings.append(
        f"{listed(names[i] for i in following)} do not pair by name with the observations, and are not used. "
        "If they are the next observations, set data.next_observations."
    )
    return []


def _check_overlap(names: list[str], chosen: Choice, warnings: list[str]) -> None:
    for role in _LISTS:
        columns = chosen.get(role, [])
        if len(set(columns)) < len(columns):
            twice = next(i for i in columns if columns.count(i) > 1)
            raise DataError(f"data.{role} takes {names[twice]} twice. Name it once.")
    for role in ("observations", "next_observations", "cost", *_SINGLE):
        if shared := sorted(set(chosen["actions"]) & set(chosen.get(role, ()))):
            raise DataError(
                f"{listed(names[i] for i in shared)} is in both data.actions and data.{role}. Take it out of one."
            )
    if shared := sorted(set(chosen["observations"]) & set(chosen.get("reward", ()))):
        warnings.append(
            f"{names[shared[0]]} is both the reward and an observation. "
            "Take it out of data.observations unless it is known before the action."
        )
