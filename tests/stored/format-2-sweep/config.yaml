format: 2
env:
  name: hopper
  reset_noise_scale: 0.005
  max_episode_steps: 1000
  forward_reward_weight: 1.0
  ctrl_cost_weight: 0.001
  healthy_reward: 1.0
  terminate_when_unhealthy: true
algo:
  name: ppo
  anneal_lr: true
  gamma: 0.995
  hidden:
  - 8
  rollout_steps: 16
  normalize_obs: true
  gae_lambda: 0.98
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  log_std_init: 0.0
  scale_actions: true
  normalize_advantage: true
  normalize_reward: true
  batch_size: 64
  epochs: 1
  clip_range: 0.2
preset: fast
seed: 0
num_seeds: 1
total_steps: 640
num_envs: 4
device: cpu
num_devices: auto
physics: simd
eval_episodes: 0
eval_every: 0
checkpoint_every: 5m
sweep:
  algo.lr:
  - 0.001
  - 0.01
