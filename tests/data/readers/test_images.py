"""Images from each format: every transition must keep its own two frames."""

import io
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlx
from rlx.core.errors import DataError
from rlx.data.frames import each_image
from rlx.data.ingest import cache
from rlx.data.ingest.loading import open_dataset
from rlx.data.settings import DataSettings
from tests.support.logs import box, episode, load, npz


def pictures(levels, shape=(32, 32, 3)):
    """A flat image of each level, which compression keeps."""
    return np.array([np.full(shape, level, np.uint8) for level in levels])


def images_of(dataset, place=0):
    """[transition, 2, height, width, channel]."""
    return list(each_image(dataset.spaces.images, dataset.frames[dataset.frame_numbers]))[place]


def levels_of(dataset, place=0):
    """[transition, 2], to the nearest 10."""
    return (images_of(dataset, place).mean(axis=(2, 3, 4)).round(-1)).astype(int).tolist()


def _write_robomimic(demos):
    with h5py.File("demos.hdf5", "w") as file:
        for number, demo in enumerate(demos):
            file.update({f"data/demo_{number}/{name}": array for name, array in demo.items()})
    return "demos.hdf5"


@given(
    lengths=st.lists(st.integers(2, 6), min_size=1, max_size=4),
    shape=st.sampled_from([(4, 5, 3), (6, 4), (4, 4, 1)]),
    form=st.sampled_from(["rows", "next", "one more", "robomimic", "robomimic next"]),
    cameras=st.integers(1, 2),
    vector=st.booleans(),
    seed=st.integers(0, 99),
)
def test_each_transition_keeps_its_frames_and_each_frame_is_stored_once(lengths, shape, form, cameras, vector, seed):
    generator = np.random.default_rng(seed)
    keys = [f"camera{number}" for number in range(cameras)]
    paths = [{key: generator.integers(256, size=(n + 1, *shape), dtype=np.uint8) for key in keys} for n in lengths]
    for path, length in zip(paths, lengths, strict=True):
        path |= {"speed": np.arange(length + 1.0)[:, None]} if vector else {}
    actions = [generator.uniform(-1, 1, (length, 1)).astype(np.float32) for length in lengths]
    sides = {"obs": slice(None) if form == "one more" else slice(-1)} | (
        {"next_obs": slice(1, None)} if "next" in form else {}
    )
    episodes = [
        {f"{side}/{key}": values[rows] for side, rows in sides.items() for key, values in path.items()}
        | {"actions": acted}
        for path, acted in zip(paths, actions, strict=True)
    ]
    if form.startswith("robomimic"):
        source = _write_robomimic(episodes)
    else:
        joined = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
        source = npz(**joined, episode_ids=np.repeat(range(len(lengths)), lengths))
    dataset = load(source, images=("all",), split_at_jumps=False)

    lost = form in ("rows", "robomimic")
    assert np.array_equal(dataset.actions, np.concatenate([acted[: len(acted) - lost] for acted in actions]))
    assert (dataset.spaces.observation_size, len(dataset.frames)) == (vector, len(dataset) + len(lengths))
    for place, key in enumerate(keys):
        wanted = np.concatenate(
            [
                np.stack([path[key][:-1], path[key][1:]], axis=1)[: n - lost]
                for path, n in zip(paths, lengths, strict=True)
            ]
        )
        assert np.array_equal(images_of(dataset, place).reshape(wanted.shape), wanted)


def _arrays(**more):
    return {
        "obs": pictures(range(0, 60, 10)),
        "actions": np.linspace(-1, 1, 6),
        "timeouts": np.arange(6) % 3 == 2,
        **more,
    }


def test_the_fingerprint_is_that_of_the_pixels_and_their_shape():
    first = rlx.load_dataset(_arrays())
    with h5py.File("log.hdf5", "w") as file:
        file.update(_arrays())
    assert load("log.hdf5").fingerprint == first.fingerprint
    others = [pictures(range(1, 61, 10)), pictures(range(0, 60, 10), (16, 64, 3))]
    assert len({first.fingerprint, *(rlx.load_dataset(_arrays(obs=images)).fingerprint for images in others)}) == 3


def test_rows_that_take_turns_episodes_as_an_axis_and_mixing():
    wanted = [[0, 10], [10, 20], [30, 40], [40, 50]]
    turns = {name: values[[0, 3, 1, 4, 2, 5]] for name, values in _arrays(episode_ids=np.arange(6) // 3).items()}
    stacked = {name: values.reshape(2, 3, *values.shape[1:]) for name, values in _arrays().items()}
    assert levels_of(rlx.load_dataset(turns)) == levels_of(rlx.load_dataset(stacked)) == wanted
    best = rlx.load_dataset(_arrays(rewards=np.arange(6.0)), {"data.best_episodes": 0.5})
    assert (levels_of(best), len(best.frames)) == (wanted[2:], 3)
    with pytest.raises(DataError, match="its images are"):
        open_dataset(DataSettings(mix=(str(npz(**_arrays(obs=pictures(range(6), (8, 8, 3))))),)), source=_arrays())


def test_a_next_frame_that_is_not_the_next_rows_ends_an_episode():
    dataset = rlx.load_dataset(_arrays(next_obs=pictures([10, 20, 90, 40, 50, 60]), timeouts=np.zeros(6)))
    assert (dataset.episode_starts.tolist(), levels_of(dataset)[2]) == ([0, 3, 6], [20, 90])


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("shape", [(32, 40, 3), (32, 32), (8, 8, 3)], ids=["JPEG", "grey JPEG", "raw"])
def test_minari(save_minari, storage, shape):
    observations = {"camera": pictures([10, 20, 30], shape), "speed": np.float32([[1], [2], [3]])}
    space = spaces.Dict(camera=spaces.Box(0, 255, shape, np.uint8), speed=box(1))
    path = save_minari([episode(observations, 2)], space, storage=storage)
    dataset, without = load(path), load(path, images=("none",))
    assert (levels_of(dataset), dataset.spaces.observation_names) == ([[10, 20], [20, 30]], ("speed[0]",))
    assert (without.frames, without.observations.tolist()) == (None, [[1], [2]])


def _write_video(path, images):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "5", "g": "3"})
        stream.height, stream.width = images.shape[1:3]
        for frame in [*(av.VideoFrame.from_ndarray(image, format="rgb24") for image in images), None]:
            container.mux(stream.encode(frame))


def _png(image):
    Image.fromarray(image).save(file := io.BytesIO(), format="PNG")
    return {"bytes": file.getvalue(), "path": "a.png"}


def _write_lerobot(version, *, state=True, second_shape=(32, 32, 3)):
    """Two episodes of four rows, which are out of order in their file. Row n's images have the level 20 n."""
    top, wrist, step, root = "observation.images.top", "observation.images.wrist", np.arange(8), Path("arm")
    rows = pd.DataFrame({
        "action": list(np.float32(step[:, None] / 10)), wrist: list(map(_png, pictures(20 * step, (8, 8, 3)))),
        "timestamp": np.float32(step % 4 / 10), "frame_index": step % 4, "episode_index": step // 4, "index": step,
        "task_index": 0, **({"observation.state": list(np.float32(np.c_[step, -step]))} if state else {}),
    })  # fmt: skip
    for folder in ("data/chunk-000", "meta/episodes"):
        (root / folder).mkdir(parents=True)
    rows.iloc[[4, 5, 6, 7, 0, 2, 1, 3]].to_parquet(root / "data/chunk-000/file-000.parquet", index=False)
    if version == "v2.1":
        template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, shape in enumerate([(32, 32, 3), second_shape]):
            path = root / template.format(episode_chunk=0, video_key=top, episode_index=number)
            _write_video(path, pictures(20 * step[4 * number :][:4], shape))
    else:
        template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        _write_video(root / template.format(video_key=top, chunk_index=0, file_index=0), pictures(20 * step))
        places = {
            f"videos/{top}/{key}": v
            for key, v in {"chunk_index": 0, "file_index": 0, "from_timestamp": [0, 0.4]}.items()
        }
        pd.DataFrame({"episode_index": [0, 1], **places}).to_parquet(root / "meta/episodes/file-000.parquet")
    features = {top: {"dtype": "video"}, wrist: {"dtype": "image"}}
    info = {"codebase_version": version, "fps": 10, "video_path": template, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.mark.parametrize(("version", "state"), [("v2.1", True), ("v3.0", False)])
def test_lerobot(version, state):
    root = _write_lerobot(version, state=state)
    dataset = load(root, images=("all",) if state else None)
    wanted = [[20 * row, 20 * row + 20] for row in (10 * dataset.actions[:, 0]).round().astype(int).tolist()]
    assert (len(dataset), levels_of(dataset, 0), levels_of(dataset, 1)) == (6, wanted, wanted)
    assert [(part.label, part.shape) for part in dataset.spaces.layout] == [("observation.state", (2,))] * state
    assert len(load(root, images=("observation.images.wrist",)).spaces.images) == 1
    if state:
        assert load(root).frames is None


def _changing_demos():
    demos = [{"actions": np.zeros((3, 1)), "obs/camera": pictures([1, 2, 3], (side, 8, 3))} for side in (8, 9)]
    return _write_robomimic(demos)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (_changing_demos, {}, r"camera change size.*\(9, 8, 3\) in demo_1/obs"),
        (lambda: _write_lerobot("v2.1", second_shape=(32, 48, 3)), {"images": ("all",)}, "change size.*000000.mp4"),
        (lambda: npz(**_arrays(next_obs=pictures(range(6), (8, 8, 3)))), {}, "change size.*next_observations"),
        (lambda: npz(**_arrays(obs=pictures(range(6), (3, 32, 32)))), {}, "Move the channels last"),
        (lambda: npz(**_arrays(obs=pictures(range(6)) / 255)), {}, "Save them as uint8"),
        (lambda: npz(**_arrays()), {"images": ("top",)}, "names top, which is not one of its images"),
        (lambda: npz(**_arrays()), {"images": ("none",)}, "leaves them all out"),
        (lambda: npz(**_arrays()), {"split_at_jumps": True}, "looks for jumps in vectors"),
        (lambda: npz(**_arrays(obs=np.arange(6.0))), {"images": ("all",)}, "hold no images"),
    ],
)
def test_refusals(source, settings, message):
    with pytest.raises(DataError, match=message):
        load(source(), **settings)


def test_frames_that_the_disk_cannot_hold_are_refused_before_any_is_read():
    cache.cache_root().mkdir(parents=True, exist_ok=True)
    rows = shutil.disk_usage(cache.cache_root()).free // (4096 * 4096 * 3) + 10
    with h5py.File("huge.hdf5", "w") as file:
        file.create_dataset("observations", (rows, 4096, 4096, 3), np.uint8, chunks=(1, 256, 256, 3))
        file["actions"] = np.zeros(rows)
    with pytest.raises(DataError, match=r"frames need .* GB free. Set RLX_CACHE"):
        load("huge.hdf5")
