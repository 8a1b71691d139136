"""Which of a log's rows are steps, where its episodes end, and which ends are terminals."""

import numpy as np

from rlx.data.readers.log import Log


class Structure:
    """Booleans for every row. Each method applies one rule, and `build` calls them in order."""

    def __init__(self, log: Log) -> None:
        self.ends = np.array(log.ends)
        self.ends[-1] = True
        self.terminals = np.array(log.terminals)
        self.steps = np.ones(len(self.ends), dtype=bool)
        """The row holds an action that was taken, and is not only a last observation."""
        if log.final_states is not None:
            self.steps &= ~log.final_states
            self.terminals[:-1] |= (self.terminals & log.final_states)[1:] & ~self.ends[:-1]
            self.terminals &= self.steps
        self._marked, self._stored_next = log.marked_episodes, log.next_observations is not None
        self._cuts, self._unfilled = np.zeros_like(self.ends), np.zeros_like(self.ends)
        self._missing = np.zeros_like(self.ends)
        self.linked = ~self.ends
        """The next row is what this one led to."""
        self._dropped: dict[str, np.ndarray] = {}

    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.ends, 1))

    def _count_in_episode(self, flags: np.ndarray) -> np.ndarray:
        """For each row, how many earlier rows of its episode have the flag."""
        earlier, starts = np.cumsum(flags, dtype=np.int32), self.starts()
        earlier -= flags
        earlier -= np.repeat(earlier[starts], np.diff(starts, append=len(flags)))
        return earlier

    def step_numbers(self) -> np.ndarray:
        """Each row's place in its episode, from 1."""
        return self._count_in_episode(self.steps) + 1

    def row_numbers(self) -> np.ndarray:
        return self._count_in_episode(np.ones_like(self.steps)) + 1

    def needs(self, array: str) -> np.ndarray:
        """The rows in which one of the log's arrays must have values."""
        return ~self._unfilled if array == "observations" else self.steps

    def drop_unfilled(self, empty: np.ndarray) -> None:
        """The rows of a buffer that were never written are no episode's, and no row leads to them."""
        self._unfilled = empty
        self.steps &= ~empty
        self.terminals &= ~empty
        self.ends |= empty | np.roll(empty, -1)
        self.linked = ~self.ends

    def join_at(self, rows: np.ndarray) -> None:
        self.ends[:-1] &= ~rows[:-1]
        self.linked, self._marked = ~self.ends, True

    def delay_ends(self, early: np.ndarray) -> None:
        """The row after each of these end flags is that episode's last observation."""
        flagged = np.flatnonzero(early[:-1])
        self.ends[flagged], self.ends[flagged + 1] = False, True
        self.steps[flagged + 1] = self.terminals[flagged + 1] = False
        self.linked = ~self.ends

    def apply_time_limit(self, limit: int) -> None:
        self.terminals &= self.step_numbers() < limit

    def drop_missing(self, observation: np.ndarray, rest: np.ndarray, reason: str = "with missing values") -> None:
        """The arguments mark rows with an unknown observation, and with anything else unknown."""
        missing = observation | (rest & self.steps)
        self._dropped[reason] = missing
        self._missing |= missing
        self._cuts |= missing
        self.linked[:-1] &= ~observation[1:]

    def cut_at(self, crossing: np.ndarray, broken: np.ndarray) -> None:
        self._dropped["across a reset"] = crossing & self.steps
        self._cuts |= crossing | broken
        self.linked &= ~(crossing | broken)

    def add_terminals(self, done: np.ndarray) -> None:
        """Added terminals act as logged ones, but the row after each still gives its next observation.

        A log may stay in a terminal state for many rows. Those are one ending, and not each an episode's start.
        """
        self.terminals |= done
        if not self._marked:
            self.ends |= done & ~np.roll(done, -1)

    def settle(self, block_length: int | None) -> None:
        """Drop what follows a terminal, and then make the cuts."""
        after = self.steps & (self._count_in_episode(self.terminals) > 0)
        self._dropped = {"after a terminal": after, **self._dropped}
        self.ends |= self._cuts & ~after
        if block_length:
            # A last row that is only a next observation does not become a block of its own.
            self.ends |= (self.step_numbers().astype(np.int64) % block_length == 0) & np.roll(self.usable(), -1)

    def usable(self) -> np.ndarray:
        usable = self.steps & (self.linked | self.terminals | self._stored_next)
        for rows in self._dropped.values():
            usable &= ~rows
        return usable

    def logged(self) -> np.ndarray:
        """The steps that make an episode count as one, usable or not."""
        return self.steps & ~self._missing

    def dropped(self) -> dict[str, int]:
        counts, left = {"never filled": int(np.count_nonzero(self._unfilled))}, self.steps & ~self.usable()
        for reason, rows in {**self._dropped, "with no next observation": left}.items():
            counts[reason] = int(np.count_nonzero(left & rows))
            left = left & ~rows
        return {reason: count for reason, count in counts.items() if count}
