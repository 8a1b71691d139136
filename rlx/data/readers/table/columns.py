"""Choosing which columns play which part."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Protocol

from rlx.core.errors import DataError, suggest
from rlx.data.settings import Column, TableSettings

Choice = dict[str, list[int]]
"""The positions of the columns under each key, and under `date` a column of days beside the time."""

_BATCH = "(batch|lot|trial|campaign|charge)(id|index|number|num|nr|no)|run(id|index|number|num|nr|no)|batch|lot|trial"
_SINGLE = {
    "reward": ("rewards?|rews?", "nextreward"),
    "terminal": ("(is|next)?(terminals?|terminateds?|terminations?)", "(is|next)?dones?"),
    "truncated": ("(is|next)?(truncateds?|truncations?|timeouts?|timedout)",),
    "episode": ("(episodes?|eps?|traj|trajectory)(id|index|idx|number|num|no)?", _BATCH),
    "time": (
        "timestamp(utc|local)?|datetime(utc|local)?|zeitstempel|datumuhrzeit|ts",
        "time(s|sec|secs|seconds|ms|min|h|utc|local)?|(local|utc)time|(uhr)?zeit",
        "date|datum",
        "(time)?steps?|step(id|index|number)|iteration|transitionnumber|frameindex",
    ),
    "first": ("isfirst",),
    "last": ("islast",),
}
"""Patterns for each part's usual names, the most trusted first. The last two are RLDS's flags, and have no key."""
_LONG = {
    "tag": "(tag|point|variable|signal|sensor|channel|metric|parameter|item|entity|field|measurement)"
    "(name|id|path)?|name",
    "value": "value|val|wert|reading|floatvalue|state",
    "quality": "quality|qual|status",
}
_LISTS = ("observations", "actions", "next_observations", "action_mask")
_OBSERVATION = re.compile(r"(obs|observations?|states?)(?![a-z])|statefeature")
_ACTION = re.compile(r"(acts?|actions?)(?![a-z])")
_ABOUT_ACTIONS = re.compile(r"_(prob|probs|probability|probabilities|logp|log|logits|dist|mask)(_|$)")
_MASK = re.compile(r"(actions?_?masks?|(valid|legal|allowed|avail|available)_actions?)(?![a-z])")
_NEXT = re.compile(r"^next_?|^new_(?=obs|state)|_next(?![a-z])")
_INDEX = re.compile(r"|#|unnamed:\d+|index|indexlevel\d+|level0|record")
_BOOKKEEPING = re.compile(r"(.*_)?(id|index|seed|cost|return|discount|success|logp|log_prob|info)s?(_.*)?|t|value")


def key(name: str) -> str:
    """What is left of a name once letter case, spaces and underscores are set aside."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def _bare(name: str) -> str:
    """Without units in brackets, or any punctuation."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold())


def usual(role: str, names: list[str]) -> list[int]:
    """The columns that have one of a part's usual names."""
    pattern = _LONG.get(role) or "|".join(_SINGLE[role])
    return [i for i, name in enumerate(names) if re.fullmatch(pattern, _bare(name))]


def is_batch(name: str) -> bool:
    return bool(re.fullmatch(_BATCH, _bare(name)))


def is_done(name: str) -> bool:
    return "done" in _bare(name)


def has_actions(names: list[str], settings: TableSettings) -> bool:
    """Whether a column is an action, or is named in data.observations."""
    for item in (*(settings.actions or ()), *(settings.observations or ())):
        with contextlib.suppress(DataError):
            if set(select(item, names, "actions")) - {
                *usual("tag", names),
                *usual("value", names),
                *usual("time", names),
            }:
                return True
    return any(_ACTION.match(_words(name)) for name in names)


def is_known(name: str, settings: TableSettings) -> bool:
    """Whether a cell is one of the usual names, or one that the settings give."""
    given = [getattr(settings, role, None) for role in (*_SINGLE, *_LONG)]
    given += [item for role in _LISTS for item in getattr(settings, role) or ()]
    words = _words(name)
    return (
        (any(usual(role, [name]) for role in _SINGLE) and _bare(name) != "ts")  # under a logger's names, it is a unit
        or _bare(name) in ("tag", "tagname", "value")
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


class Sample(Protocol):
    """What a table's first rows say of each column."""

    def is_numeric(self, column: int) -> bool: ...

    def is_list(self, column: int) -> bool: ...

    def varies(self, column: int) -> bool: ...


def choose_marks(names: list[str], settings: TableSettings, warnings: list[str]) -> tuple[Choice, list[int]]:
    """The columns that the settings give, and the single ones of usual names. Also the columns that are left."""
    chosen = _given(names, settings, warnings)
    taken = {i for role, columns in chosen.items() if role != "observations" for i in columns}
    days = [i for i, name in enumerate(names) if _bare(name) in ("date", "datum")]
    free = [i for i, name in enumerate(names) if i not in taken and not _INDEX.fullmatch(key(name))]
    seen = chosen.get("observations", ())  # an observation may also be the time, say, but Ts is then a temperature
    for role, patterns in _SINGLE.items():
        ranks = [[i for i in free if re.fullmatch(pattern, _bare(names[i]))] for pattern in patterns]
        ranks = [[i for i in rank if _bare(names[i]) != "ts" or (names[i] == "ts" and i not in seen)] for rank in ranks]
        found = [rank for rank in ranks if rank]
        free = [i for i in free if not any(i in rank for rank in found)]
        if role in chosen or not found:
            continue
        if len(found[0]) > 1:
            raise DataError(
                f"{listed(names[i] for i in found[0])} could each be data.{role}. Set it to one of them.",
                {f"data.{role}": found[0][0]} if role in ("reward", "episode", "time") else None,
            )
        chosen[role] = found[0]
        if role == "terminal" and len(found) > 1:  # done, beside terminated, also marks the other ends
            chosen["done"] = found[1][:1]
    if done := chosen.pop("done", None):
        chosen.setdefault("truncated", done)
    if len(days) == 1 and chosen.get("time") and chosen["time"] != days:
        chosen["date"] = days
    return chosen, [i for i in free if i not in seen]


def choose(
    names: list[str],
    sample: Sample,
    settings: TableSettings,
    warnings: list[str],
    needed: tuple[str, ...] = ("actions", "observations"),
) -> Choice:
    chosen, free = choose_marks(names, settings, warnings)
    words = {i: _words(names[i]) for i in free}
    chosen.setdefault("action_mask", [i for i in free if _MASK.match(words[i])])
    following = [i for i in free if _NEXT.search(words[i]) and not re.search("act(ion)?s?(_|$)|success", words[i])]
    free = [i for i in free if not _NEXT.search(words[i]) and not re.match(r"prev(ious)?_(act|rew)", words[i])]
    free = [i for i in free if not (_MASK.match(words[i]) or ("act" in words[i] and _ABOUT_ACTIONS.search(words[i])))]
    if "actions" not in chosen:
        chosen["actions"] = _actions(names, free, sample) if "actions" in needed else []
        free = [i for i in free if not _ACTION.match(words[i])]
    if "observations" not in chosen and (chosen["actions"] or "actions" not in needed):
        chosen["observations"] = _observations(names, free, sample, warnings)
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
        chosen[role] = [i for item in items for i in select(item, names, role)]
        if role not in _LISTS and len(chosen[role]) > 1:
            raise DataError(f"data.{role} must be one column, but matches {listed(names[i] for i in chosen[role])}.")
        if _INDEX.fullmatch(key(names[0])) and any(re.fullmatch(r"[\d:]+", str(item)) for item in items):
            warnings.append(
                f"The first column looks like a saved index, and counts as position 0, so data.{role} is "
                f"{listed(names[i] for i in chosen[role])}. If that is not meant, give names."
            )
    return chosen


def select(item: Column, names: list[str], role: str) -> list[int]:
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


def _actions(names: list[str], free: list[int], sample: Sample) -> list[int]:
    found = [i for i in free if _ACTION.match(_words(names[i]))]
    found = [i for i in found if sample.is_numeric(i) or sample.is_list(i)] or found  # action_name is a label
    bare = [i for i in found if _ACTION.fullmatch(_words(names[i]))]
    if bare and len(found) > 1:
        raise DataError(
            f"It is not clear whether the actions are {names[bare[0]]} alone, or {listed(names[i] for i in found)}. "
            "Set data.actions to those that the policy should set.",
            {"data.actions": [names[i] for i in found]},
        )
    actual = [i for i in found if re.match(r"act_[^\W\d]", _words(names[i]))]
    if actual and not any(_OBSERVATION.match(_words(name)) for name in names):
        raise DataError(
            f"In {listed(names[i] for i in actual)}, act may mean an action or an actual value. Set data.actions to "
            f"the columns that the policy should set. The columns: {listed(names)}."
        )
    return found


def _observations(names: list[str], free: list[int], sample: Sample, warnings: list[str]) -> list[int]:
    named = [i for i in free if _OBSERVATION.match(_words(names[i]))]
    others = [i for i in free if i not in named and sample.is_numeric(i)]
    if not named:
        if others:
            warnings.append(
                f"The remaining numeric columns were taken as the observations: {listed(names[i] for i in others)}. "
                "Set data.observations if the policy will not have all of them when it acts."
            )
        return others
    readings = [i for i in others if sample.varies(i) and not _BOOKKEEPING.fullmatch(_words(names[i]))]
    by_chance = all(re.fullmatch(r"state.*|observation|obs", _words(names[i])) and not sample.is_list(i) for i in named)
    if by_chance and len(readings) >= len(named):
        raise DataError(
            f"It is not clear whether the observations are {listed(names[i] for i in named)} alone, or also "
            f"{listed(names[i] for i in readings)}. Set data.observations to those that the policy will have.",
            {"data.observations": [names[i] for i in sorted([*filter(sample.is_numeric, named), *readings])]},
        )
    if others:
        warnings.append(
            f"These numeric columns are not used: {listed(names[i] for i in others)}. "
            "If the policy should see them, list them with the others in data.observations."
        )
    return named


def _paired(names: list[str], observations: list[int], following: list[int], warnings: list[str]) -> list[int]:
    """Each observation's next value, matched by name and never by order."""

    def stem(i: int) -> str:
        return re.sub(r"^(observations?|states?|obs)", "", key(_NEXT.sub("", _words(names[i]))))

    by_stem = {stem(i): i for i in following}
    stems = [stem(i) for i in observations]
    if len(by_stem) == len(following) and len(set(stems)) == len(stems) and all(s in by_stem for s in stems):
        return [by_stem[s] for s in stems]
    unpaired = f"{listed(names[i] for i in following)} do not pair by name with all the observations"
    if set(by_stem) & set(stems) or any(_OBSERVATION.match(_NEXT.sub("", _words(names[i]))) for i in following):
        raise DataError(
            f"{unpaired}: {listed(names[i] for i in observations)}. Set data.next_observations to a column for each, "
            "in that order, or to none if each row leads to the next."
        )
    warnings.append(f"{unpaired}, and are not used.")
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
