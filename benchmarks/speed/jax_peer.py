"""TD3+BC and IQL as bare JAX loops: `scan` under `jit`, with the data on the device and `vmap` over members."""

import itertools

import jax
import jax.numpy as jnp
import optax

from benchmarks.speed.common import ACTIONS, BATCH, OBSERVATIONS, arrays, serve, timed

STEPS, ADAM = 32, optax.adam(3e-4)


def network(key, *sizes):
    keys = jax.random.split(key, len(sizes))
    pairs = zip(keys, itertools.pairwise(sizes), strict=False)
    return [(jax.random.normal(key, shape) / shape[0] ** 0.5, jnp.zeros(shape[1])) for key, shape in pairs]


def apply(layers, *inputs):
    hidden = jnp.concatenate(inputs, axis=-1)
    for weight, bias in layers[:-1]:
        hidden = jax.nn.relu(hidden @ weight + bias)
    return hidden @ layers[-1][0] + layers[-1][1]


def twin(critics, s, a):
    return jnp.stack([apply(critic, s, a)[:, 0] for critic in critics])


def descend(state, name, loss):
    changes, moments = ADAM.update(jax.grad(loss)(state[name]), state[f"{name} moments"])
    return {**state, name: optax.apply_updates(state[name], changes), f"{name} moments": moments}


def track(state, name):
    return {**state, f"{name} target": optax.incremental_update(state[name], state[f"{name} target"], 0.005)}


def draw(key, data):
    rows = jax.random.randint(key, (BATCH,), 0, len(data["rewards"]) - 1)
    return data["observations"][rows], data["actions"][rows], data["rewards"][rows], data["observations"][rows + 1]


def td3_bc(state, key, data):
    """Two updates of the critics, and one of the actor."""
    for rows, noise in jax.random.split(key, (2, 2)):
        s, a, r, following = draw(rows, data)
        aimed = jnp.tanh(apply(state["actor target"], following))
        aimed = jnp.clip(aimed + jnp.clip(0.2 * jax.random.normal(noise, a.shape), -0.5, 0.5), -1, 1)
        y = r + 0.99 * twin(state["critics target"], following, aimed).min(0)
        state = descend(state, "critics", lambda own, s=s, a=a, y=y: ((twin(own, s, a) - y) ** 2).mean(1).sum())

    def actor_loss(actor):
        chosen = jnp.tanh(apply(actor, s))
        q = apply(state["critics"][0], s, chosen)
        return ((chosen - a) ** 2).mean() - 2.5 * q.mean() / jax.lax.stop_gradient(jnp.abs(q).mean())

    return track(track(descend(state, "actor", actor_loss), "actor"), "critics")


def iql(state, key, data):
    s, a, r, following = draw(key, data)
    q = twin(state["critics target"], s, a).min(0)

    def value_loss(value):
        gap = q - apply(value, s)[:, 0]
        return (jnp.where(gap > 0, 0.7, 0.3) * gap**2).mean()

    state = descend(state, "value", value_loss)
    weights = jnp.minimum(jnp.exp(3 * (q - apply(state["value"], s)[:, 0])), 100)
    y = r + 0.99 * apply(state["value"], following)[:, 0]
    state = descend(state, "actor", lambda own: (weights * ((jnp.tanh(apply(own, s)) - a) ** 2).sum(1)).mean())
    return track(descend(state, "critics", lambda own: ((twin(own, s, a) - y) ** 2).mean(1).sum()), "critics")


@timed
def updates(name: str, width: int, members: int):
    def begin(key):
        keys = jax.random.split(key, 4)
        state = {
            "actor": network(keys[0], OBSERVATIONS, width, width, ACTIONS),
            "value": network(keys[1], OBSERVATIONS, width, width, 1),
            "critics": [network(own, OBSERVATIONS + ACTIONS, width, width, 1) for own in keys[2:]],
        }
        moments = {f"{part} moments": ADAM.init(own) for part, own in state.items()}
        return {**state, **moments, **{f"{part} target": state[part] for part in ("actor", "critics")}}, key

    def chunk(state, key, data):
        step, count = (td3_bc, STEPS // 2) if name == "td3_bc" else (iql, STEPS)
        keys = jax.random.split(key, count + 1)
        return jax.lax.scan(lambda own, key: (step(own, key, data), None), state, keys[1:])[0], keys[0]

    data, key = jax.device_put(arrays()), jax.random.key(0)
    if members == 1:
        carried, run = jax.jit(begin)(key), jax.jit(chunk)
    else:
        carried, run = jax.jit(jax.vmap(begin))(jax.random.split(key, members)), jax.jit(jax.vmap(chunk, (0, 0, None)))

    def work() -> int:
        nonlocal carried
        carried = jax.block_until_ready(run(*carried, data))
        return STEPS * members

    return work


if __name__ == "__main__":
    serve(updates)
