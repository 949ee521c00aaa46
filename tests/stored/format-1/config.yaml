format: 1
env:
  name: hopper
  forward_reward_weight: 1.0
  ctrl_cost_weight: 0.001
  healthy_reward: 1.0
  reset_noise_scale: 0.005
  terminate_when_unhealthy: true
  max_episode_steps: 1000
algo:
  name: ppo
  rollout_steps: 64
  lr: 0.001
  anneal_lr: true
  gamma: 0.99
  gae_lambda: 0.95
  clip_range: 0.2
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  log_std_init: 0.0
  hidden:
  - 8
  batch_size: 512
  epochs: 4
  normalize_advantage: true
  normalize_obs: true
  normalize_reward: true
preset: fast
seed: 0
total_steps: 6000
num_envs: 32
device: cpu
physics: simd
eval_episodes: 30
