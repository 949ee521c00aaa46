# Isaac Lab's env counts and PPO settings for its benchmark tasks.
ppo:
  cartpole-force, cartpole-camera, humanoid-run, g1-flat, g1-rough, shadow-cube:
    algo:
      gamma: 0.99
      gae_lambda: 0.95
      clip_range: 0.2
      max_grad_norm: 1
      value_coef: 1
      activation: elu
      clip_value: true
      adapt_lr: true
      normalize_obs: true
      normalize_reward: true
  cartpole-force:
    num_envs: 4096
    total_steps: 19_660_800
    algo: {hidden: [32, 32], rollout_steps: 32, batch_size: 16384, epochs: 8, lr: 5e-4, kl_target: 0.008}
  cartpole-camera:
    num_envs: 1024
    total_steps: 32_768_000
    algo: {hidden: [], center_images: true, rollout_steps: 64, batch_size: 2048, epochs: 4, lr: 1e-4, kl_target: 0.008}
  humanoid-run:
    num_envs: 4096
    total_steps: 65_536_000
    algo: {hidden: [400, 200, 100], rollout_steps: 32, batch_size: 32768, epochs: 5, lr: 5e-4, kl_target: 0.01}
  g1-flat, g1-rough:
    num_envs: 4096
    total_steps: 393_216_000
    env: {air_time_weight: 0.25, air_time_limit: 0.4}
    algo:
      hidden: [512, 256, 128]
      rollout_steps: 24
      batch_size: 24576
      epochs: 5
      lr: 1e-3
      kl_target: 0.01
      entropy_coef: 0.008
      actor_obs: [policy]
      critic_obs: [critic]
  shadow-cube:
    num_envs: 8192
    total_steps: 655_360_000
    env: {either_sign: true}
    algo: {hidden: [512, 512, 256, 128], rollout_steps: 16, batch_size: 32768, epochs: 5, lr: 5e-4, kl_target: 0.016}
