# SAC on Pendulum:  rlx online examples/online_sac.yaml --out runs/sac
model.model_name: sac
env.external.env_name: Pendulum-v1
hp: {hidden_sizes: [64, 64], learning_rate: 1.0e-3}
train.seeds: [0, 1, 2]
online:
  budget: 15000
  epoch: 2500
