format: 5
env:
  name: pendulum
  max_episode_steps: 200
algo:
  name: ppo
  lr: 0.001
  anneal_lr: true
  gamma: 0.95
  hidden:
  - 4
  rollout_steps: 8
  normalize_obs: true
  cap_outliers: true
  use_action_mask: true
  network: ''
  optimizer: ''
  actor_obs: []
  layer_norm: false
  precondition: false
  gae_lambda: 0.95
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  log_std_init: 0.0
  scale_actions: false
  normalize_advantage: true
  normalize_reward: true
  memory_size: 0
  sequence_steps: 16
  activation: tanh
  critic_obs: []
  center_images: false
  batch_size: 16
  epochs: 1
  clip_range: 0.2
  clip_value: false
  action_penalty: 0.0
  adapt_lr: false
  kl_target: 0.01
  target_kl: null
  symmetry: auto
preset: fast
seed: 0
num_seeds: 2
total_steps: 64
num_envs: 2
device: cpu
num_devices: 1
physics: auto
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
