"""The wrappers that rlx itself puts around an environment."""

from typing import Any

import gymnasium


class Borrowed(gymnasium.Wrapper):
    """A user's own instance, which stays open."""

    def close(self) -> None: ...


class Restable(gymnasium.Wrapper):
    """While `resting`, it takes no action. A member that has diverged rests beside the others."""

    resting = False

    def reset(self, **options: Any) -> Any:
        self._last, info = self.env.reset(**options)
        return self._last, info

    def step(self, action: Any) -> Any:
        return (self._last, 0.0, False, False, {}) if self.resting else self.env.step(action)
