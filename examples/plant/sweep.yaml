# Ranks policies with no simulator. docs/tutorial.md gives the data's keys on the command line.
name: tutorial
config:
  model.train_schedule: [vae_s, agent]   # vae_s lets `rlx predict` say how far a row lies from the log
  train.seeds: [0, 1, 2]
  train.discount: 0.9
  train.total_train_steps: 3000
  train.summary_freq: 250
  hp.hidden_sizes: [64, 64]
  hp.learning_rate: 1.0e-3
  eval.ope.methods: [fqe, mb_ope]        # mb_ope adds the phase d, the dynamics
  eval.ope.fqe: {hidden_sizes: [64, 64], train_steps: 3000}
  env.learned: {elites: 3, prob: {hidden_sizes: [64, 64], models: 4}}
  train.phases.vae_s: {hidden_sizes: [64, 64], train_steps: 1000}
space:
  model.model_name: {grid: [bc, td3_bc]}   # bc imitates the operator, and is the baseline
  model.td3_bc.hyper_params.alpha: {grid: [0.5, 2.5, 25.0]}
metric: eval/fqe
members_per_trial: 9
