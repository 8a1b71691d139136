# A pendulum whose motor is reversed, and then its gravity halved:
#   rlx online examples/online_continual.yaml --out runs/continual
model.model_name: sac
env.external.env_name: Pendulum-v1
hp: {hidden_sizes: [64, 64], learning_rate: 1.0e-3}
train.seeds: [0, 1, 2]
online:
  budget: 10000              # for each experience
  epoch: 2500
  experiences:
    - {}
    - task: {action_scale: -1}
    - task: {gravity: 5}
  observe_task: true
  plugins: [replay]
