format: 6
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
  name: ppo
  lr: 0.00225
  anneal_lr: true
  gamma: 0.995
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
  precondition: true
  gae_lambda: 0.975
  entropy_coef: 0.003
  value_coef: 0.5
  max_grad_norm: 0.5
  kernel_decay: 0.05
  log_std_init: 0.0
  zero_first_values: true
  scale_actions: true
  normalize_advantage: true
  normalize_reward: true
  memory_size: 0
  sequence_steps: 16
  activation: elu
  critic_obs: []
  center_images: false
  batch_size: 8
  epochs: 1
  clip_range: 0.2
  clip_value: false
  action_penalty: 0.001
  adapt_lr: false
  kl_target: 0.01
  target_kl: null
  symmetry: auto
preset: fast
seed: 0
num_seeds: 1
total_steps: 64
num_envs: 2
stagger: true
device: cpu
num_devices: auto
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
