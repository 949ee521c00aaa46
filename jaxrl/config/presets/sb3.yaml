# Stable-Baselines3's defaults. Stored results depend on these values: never change them.
ppo:
  default:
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
      hidden: [64, 64]
      rollout_steps: 2048
      batch_size: 64
      epochs: 10
      normalize_advantage: true
      normalize_obs: false
      normalize_reward: false
