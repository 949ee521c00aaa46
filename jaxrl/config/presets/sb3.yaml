# Stable-Baselines3's defaults. Stored results depend on these values: never change them.
any:
  "*":
    algo: {cap_outliers: false}
ppo:
  "*":
    num_envs: 1
    total_steps: 1_000_000
    algo:
      lr: 3e-4
      anneal_lr: false
      gamma: 0.99
      gae_lambda: 0.95
      clip_range: 0.2
      entropy_coef: 0
      value_coef: 0.5
      max_grad_norm: 0.5
      log_std_init: 0
      scale_actions: false
      hidden: [64, 64]
      rollout_steps: 2048
      batch_size: 64
      epochs: 10
      normalize_advantage: true
      normalize_obs: false
      normalize_reward: false
a2c:
  "*":
    num_envs: 1
    total_steps: 1_000_000
    algo:
      anneal_lr: false
      gamma: 0.99
      normalize_obs: false
      lr: 7e-4
      hidden: [64, 64]
      rollout_steps: 5
      gae_lambda: 1
      entropy_coef: 0
      value_coef: 0.5
      max_grad_norm: 0.5
      log_std_init: 0
      scale_actions: false
      normalize_advantage: false
      normalize_reward: false
sac:
  "*":
    num_envs: 1
    total_steps: 1_000_000
    algo:
      anneal_lr: false
      gamma: 0.99
      normalize_obs: false
      buffer_size: 1_000_000
      learning_starts: 100
      gradient_steps: 1
      n_steps: 1
      lr: 3e-4
      hidden: [256, 256]
      rollout_steps: 1
      batch_size: 256
      tau: 0.005
      temperature: 1
      tune_temperature: true
      target_entropy_per_dim: -1
td3:
  "*":
    num_envs: 1
    total_steps: 1_000_000
    algo:
      anneal_lr: false
      gamma: 0.99
      normalize_obs: false
      buffer_size: 1_000_000
      learning_starts: 100
      gradient_steps: 1
      n_steps: 1
      lr: 1e-3
      hidden: [400, 300]
      rollout_steps: 1
      batch_size: 256
      tau: 0.005
      exploration_noise: 0
      target_noise: 0.2
      target_noise_clip: 0.5
      policy_delay: 2
dqn:
  "*":
    num_envs: 1
    total_steps: 1_000_000
    algo:
      anneal_lr: false
      gamma: 0.99
      normalize_obs: false
      buffer_size: 1_000_000
      learning_starts: 100
      gradient_steps: 1
      n_steps: 1
      lr: 1e-4
      hidden: [64, 64]
      rollout_steps: 4
      batch_size: 32
      tau: 1
      target_interval: 10_000
      double_q: false
      epsilon_start: 1
      epsilon_end: 0.05
      exploration_fraction: 0.1
      max_grad_norm: 10
