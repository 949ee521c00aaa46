format: 1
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
  lr: 0.001
  anneal_lr: true
  gamma: 0.995
  hidden:
  - 8
  rollout_steps: 64
  normalize_obs: true
  gae_lambda: 0.98
  entropy_coef: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
  log_std_init: 0.0
  normalize_advantage: true
  normalize_reward: true
  batch_size: 512
  epochs: 4
  clip_range: 0.2
preset: fast
seed: 0
total_steps: 6000
num_envs: 32
device: cpu
physics: simd
eval_episodes: 30
eval_every: 0
