# The settings of rlox's published comparison with Stable-Baselines3, on top of sb3.yaml. Never change them.
ppo:
  cartpole:
    num_envs: 8
    total_steps: 100_000
    algo: {rollout_steps: 128, batch_size: 256, epochs: 4, lr: 2.5e-4, entropy_coef: 0.01}
  acrobot:
    num_envs: 8
    total_steps: 500_000
    algo: {rollout_steps: 256, batch_size: 256, epochs: 4, lr: 2.5e-4, entropy_coef: 0.01}
  hopper, halfcheetah:
    num_envs: 8
    total_steps: 1_000_000
    algo: {rollout_steps: 2048, normalize_obs: true, normalize_reward: true}
sac:
  pendulum:
    total_steps: 50_000
    algo: {learning_starts: 1_000}
  halfcheetah:
    total_steps: 1_000_000
    algo: {learning_starts: 10_000}
td3:
  pendulum:
    total_steps: 50_000
    algo: {learning_starts: 1_000, exploration_noise: 0.1}
  halfcheetah:
    total_steps: 1_000_000
    algo: {learning_starts: 10_000, exploration_noise: 0.1}
dqn:
  cartpole:
    total_steps: 50_000
    algo:
      lr: 2.3e-3
      batch_size: 64
      buffer_size: 100_000
      learning_starts: 1_000
      target_interval: 10
      rollout_steps: 256
      gradient_steps: 128
      epsilon_end: 0.04
      exploration_fraction: 0.16
      hidden: [256, 256]
a2c:
  cartpole:
    num_envs: 8
    total_steps: 100_000
    algo: {entropy_coef: 0.01}
