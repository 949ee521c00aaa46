format: 2
env:
  name: pendulum
  max_episode_steps: 200
algo:
  name: sac
  lr: 0.003
  anneal_lr: true
  gamma: 0.98
  hidden:
  - 8
  rollout_steps: 1
  normalize_obs: false
  buffer_size: 256
  learning_starts: 64
  batch_size: 16
  gradient_steps: 1
  n_steps: 1
  tau: 0.02
  temperature: 1.0
  tune_temperature: true
  target_entropy_per_dim: -1.0
preset: fast
seed: 0
num_seeds: 1
total_steps: 400
num_envs: 8
device: cpu
num_devices: 4
physics: auto
eval_episodes: 0
eval_every: 0
checkpoint_every: 5m
