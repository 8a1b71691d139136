"""The fixture that the readers' and the writers' tests share."""

import warnings

import pytest

from tests.support.logs import box


@pytest.fixture
def save_minari(tmp_path, monkeypatch):
    """Saves episodes with Minari itself."""
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def save(episodes, space, action_space=None, storage="hdf5"):
        with warnings.catch_warnings(action="ignore"):  # about the author, the code link and so on
            minari.create_dataset_from_buffers(
                f"{storage}-v0",
                [EpisodeBuffer(**{"infos": {}, **fields}) for fields in episodes],
                observation_space=space,
                action_space=action_space or box(1),
                data_format=storage,
            )
        return tmp_path / "minari" / f"{storage}-v0"

    return save
