# PPO's learning rate and clip range on CartPole:  rlx sweep examples/online_sweep.yaml
name: cartpole-ppo
config:
  model.model_name: ppo
  env.external.env_name: CartPole-v1
  hp.rollout_length: 128
  train.seeds: [0, 1, 2]
  online: {budget: 51200, epoch: 10240, num_envs: 8}
space:
  hp.learning_rate: {grid: [3.0e-4, 1.0e-3]}
  hp.clip_range: {grid: [0.1, 0.2]}
members_per_trial: 6
