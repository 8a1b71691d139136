"""The `data` section of the config, in the order in which its keys take effect."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from rlx.core.settings import Count, Range, Seed

Column = int | str
"""A position, counted from 0, or a name. In a list, also a pattern such as `state_*` or a range such as `1:7`."""
PerColumn = float | tuple[float, ...]
"""One number for all columns, or a list with one for each."""
Bounds = tuple[PerColumn, PerColumn]
Duration = Annotated[float, Range(above=0)] | str
"""Such as `5min`, or a number: in the time column's units, or seconds for dates."""
Share = Annotated[float, Range(above=0, at_most=1)]


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """A column that is not set is looked for under its usual names. `none` says that there is no such column."""

    observations: tuple[Column, ...] | None = None
    """By default the columns named obs* or state*, else the numeric columns that have no other use."""
    actions: tuple[Column, ...] | None = None
    """By default the columns named action* or act*."""
    next_observations: tuple[Column, ...] | None = None
    """In the order of the observations. Without them, a step leads to the next row's observations."""
    action_mask: tuple[Column, ...] | None = None
    """For each discrete choice, a flag that the row allows it. By default the columns named action_mask*."""
    reward: Column | None = None
    """The reward for the row's action."""
    terminal: Column | None = None
    """A flag: the task itself ended after this row."""
    truncated: Column | None = None
    """A flag: the episode was cut short after this row."""
    episode: Column | None = None
    """An id that the rows of one episode share. It overrides the flags in saying where episodes end."""
    time: Column | None = None
    """Numbers or dates, by which the rows are put in order."""
    tag: Column | None = None
    """In a long table, the column that says what each row's value is of. Each tag becomes a column."""
    value: Column | None = None
    """In a long table, the column of values."""
    quality: Column | None = None
    """The column that says whether a row's values are good. By default one named Quality or Status."""
    resample: Duration | None = None
    """Put the rows on one clock, with a step this long."""
    max_gap: Annotated[float, Range(above=0)] | Literal["auto", "none"] = "auto"
    """A longer step in time ends the episode. In the time column's units, or seconds for dates."""
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read 01/02/2024, where no other date in the table settles it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where no number in the table settles whether 1,234 is near one or over a thousand."""
    header_line: Annotated[int, Range(at_least=0)] | None = None
    """The line of a text file that holds the names, counted from 1, or 0 if none does. By default it is found."""
    sheet: Column | None = None
    """A workbook's sheet, by name or by position from 0. By default the only one that holds numbers."""


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(TableSettings):
    """How one source becomes transitions."""

    discrete: bool | None = None
    """Whether the actions are choices. By default the file says; else one column of small integers is."""
    staged: tuple[str, ...] | None = None
    """The actions that take only their logged settings, or none. By default those of a few small whole numbers."""
    action_shift: Annotated[int, Range(at_least=0, at_most=1)] | None = None
    """1 if each row's action led to that row's observation, and 0 if it was taken on seeing it, as by default."""
    rescale_actions: Bounds | Literal["none"] | None = None
    """The [low, high] that logged actions of -1 to 1 stand for, or none if they are in their own units."""
    time_limit: Count | Literal["none"] | None = None
    """A terminal at this step of an episode, or later, is a time limit. By default it is found; none finds none."""
    missing: Literal["refuse", "split", "hold"] = "refuse"
    """What a blank or non-finite value does. split drops its row, and hold keeps the column's last value."""
    max_hold: Duration | None = None
    """The longest that a value is held. With no time column, in rows."""
    missing_values: tuple[float, ...] = ()
    """Numbers that stand for a missing reading. Their rows are dropped, unless data.missing is hold."""
    trust_values: bool = False
    """Take wild values, and readings that stand still, as real."""
    split_at_jumps: bool | None = None
    """Whether a jump in the observations is a reset. By default only those that recur or return to the start are."""
    block_length: Count | None = None
    """Cut longer episodes into blocks of this many steps. No transition is lost."""
    reward_fn: str | None = None
    """`file.py:name` or `module:name`: a function of (past_a, s, a, next_s), in the data's own units."""
    done_fn: str | None = None
    """Likewise, saying which steps are terminal."""
    cost_fn: str | None = None
    """Likewise, giving each step a cost."""
    cost: Column | None = None
    """A table's column, or an array, of logged costs. Without cost_fn, an array named costs is taken by default."""
    limits: dict[str, Any] = field(default_factory=dict)
    """{observation: [low, high]}, with null for an open side. A step costs 1 if its next observation lies outside."""
    images: tuple[str, ...] | None = None
    """The images to learn from: their names, all or none. By default all, but a robot's log with vectors uses none."""


@dataclass(frozen=True, kw_only=True)
class DataSettings(ReadingSettings):
    path: str | None = None
    """A file, a folder, or a Minari id."""
    mix: tuple[str, ...] = ()
    """More datasets to join to it, read with the same settings."""
    mix_shares: Annotated[tuple[float, ...], Range(above=0, at_most=1)] | None = None
    """The share of each one's episodes to take, at random, starting with data.path. By default, all."""
    best_episodes: Share = 1.0
    """Keep this share of the episodes: those with the highest returns."""
    action_noise: Annotated[float, Range(at_least=0)] = 0.0
    """The deviation of Gaussian noise to add to the actions, where their range is [-1, 1]."""
    held_out: Annotated[float, Range(at_least=0, below=1)] = 0.0
    """The share of episodes kept out of training, on which eval/held_out_error is measured."""
    random_share: Share = 1.0
    """Train on this share of the remaining transitions, picked at random."""
    seed: Seed = 0
    """For the four random choices above, which are the same for every member."""
    history: Annotated[int, Range(at_least=1, at_most=256)] = 1
    """How many of the latest observations the policy sees."""
    image_shift: Annotated[int, Range(at_least=0)] | None = None
    """The most pixels by which training shifts an image at random. By default 1 in 21 of its shorter side."""
    previous_actions: bool = False
    """The policy also sees the actions applied before, as many as data.history."""
    max_move: Annotated[PerColumn, Range(above=0)] | None = None
    """The largest change of each action in one step. The policy then sees its previous actions, and learns moves."""
    max_cost_rate: Annotated[float, Range(at_least=0)] | None = None
    """The mean cost for a step that is allowed. By default the log's own."""
    action_bounds: Bounds | None = None
    """[low, high]. By default the dataset's own, else the environment's, else the data's range."""
    observation_scaler: Literal["auto", "standard", "min_max", "none"] = "auto"
    """auto is min_max if observation_bounds are given, and otherwise standard."""
    observation_bounds: Bounds | None = None
    """Fixed physical [low, high] for min_max, in place of the data's range."""
    observation_mean: PerColumn | None = None
    """A fixed mean for standard, in place of the data's."""
    observation_std: Annotated[PerColumn, Range(above=0)] | None = None
    reward_scaling: Literal[
        "auto", "none", "return_range", "step_return_range", "deviation", "min_max", "standard",
        "minus_one", "plus_minus_five", "times_100",
    ] = "auto"  # fmt: skip
    """auto is the algorithm's own choice."""

    @property
    def sees_previous_actions(self) -> bool:
        return self.previous_actions or self.max_move is not None
