format: 3
env:
  name: pendulum
  max_episode_steps: 200
algo:
  name: ppo
  anneal_lr: true
  gamma: 0.95
  hidden:
  - 4
  rollout_steps: 16
  normalize_obs: true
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
  batch_size: 32
  epochs: 1
  clip_range: 0.2
  clip_value: false
  action_penalty: 0.0
  adapt_lr: false
  kl_target: 0.01
  symmetry: auto
preset: fast
seed: 0
num_seeds: 1
total_steps: 640
num_envs: 4
device: cpu
num_devices: auto
physics: auto
eval_episodes: 2
eval_every: 0
checkpoint_every: '0'
log: none
debug: false
pbt:
  every: 320
  fraction: 0.25
  factor: 1.25
auto:
  settings:
  - device
  - physics
  machine: cpu Linux x86_64
sweep:
  algo.lr:
  - 0.001
  - 0.003
  - 0.01
