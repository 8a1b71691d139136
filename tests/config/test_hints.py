import pytest

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError


@pytest.mark.parametrize(
    ("algorithm", "key", "said"),
    [
        ("td3_bc", "hp.tau", "Did you mean train.update_rate?"),
        ("iql", "hp.tau", "is train.update_rate, and the paper's τ is hp.expectile."),
        ("iql", "hp.n_step", "Did you mean train.n_step?"),
        ("iql", "train.n_steps", "Did you mean train.n_step?"),
        ("iql", "hp.beta", "Did you mean hp.inverse_temperature?"),
        ("iql", "model.iql.hyper_params.gamma", "Did you mean train.discount?"),
        ("iql", "hp.lr", "Did you mean hp.learning_rate?"),
        ("iql", "hp.critic_lr", "Did you mean hp.critic_learning_rate?"),
        ("edac", "hp.beta", "The keys under hp are"),
        ("bc", "hp.critic_lr", "The keys under hp are"),
        ("iql", "train.epsilon", "The keys under train are"),
    ],
)
def test_a_hint_never_names_a_key_that_means_something_else(algorithm, key, said):
    with pytest.raises(ConfigError) as refusal:
        build_config({"model.model_name": algorithm, key: 1})
    assert said in str(refusal.value)
