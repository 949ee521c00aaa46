format: 4
env:
  name: hopper
  mass_scale:
  - 1.0
  - 1.0
  friction_scale:
  - 1.0
  - 1.0
  push_every: 0
  push_speed: 0.5
  reset_noise_scale: 0.005
  max_episode_steps: 1000
  forward_reward_weight: 1.0
  ctrl_cost_weight: 0.001
  healthy_reward: 1.0
  terminate_when_unhealthy: true
algo:
  name: sac
  lr: 0.001
  anneal_lr: true
  gamma: 0.995
  hidden:
  - 8
  rollout_steps: 1
  normalize_obs: true
  cap_outliers: true
  use_action_mask: true
  network: ''
  optimizer: ''
  actor_obs: []
  layer_norm: true
  precondition: false
  buffer_size: 320
  learning_starts: 64
  batch_size: 16
  gradient_steps: 1
  n_steps: 5
  tau: 0.02
  replay_reward_scale: 0.1
  kernel_decay: 0.1
  decay_last_layer: false
  critic: ''
  num_critics: 2
  critic_obs: []
  temperature: 0.01
  tune_temperature: true
  target_entropy_per_dim: -1.0
  actor_interval: 2
preset: fast
seed: 0
num_seeds: 1
total_steps: 256
num_envs: 4
device: cpu
num_devices: 1
physics: simd
eval_episodes: 2
eval_every: 0
checkpoint_every: 5m
log: none
debug: false
auto:
  settings:
  - device
  - physics
  machine: cpu Linux x86_64
