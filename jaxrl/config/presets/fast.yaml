# The best return per second. The sections that match apply in order (see preset.py). They were tuned on seeds from
# 100 up, and experiments/fast.py scores them on others.
ppo:
  "*":
    num_envs: 64
    total_steps: 1_000_000
    algo:
      lr: 1e-3
      anneal_lr: true
      rollout_steps: 64
      batch_size: 512
      epochs: 4
      normalize_obs: true
      normalize_reward: true
      scale_actions: true
      cap_outliers: true
  unlisted-cpu:
    # For an env that has no section below. experiments/general.py sets it beside the settings above.
    algo: {precondition: true, epochs: 2, lr: 2e-3}
  hopper:
    # Short rollouts, a lower gae_lambda or a narrower start leave some seeds standing still for a return of 1000. A
    # lower gamma leaves some running so fast that they fall.
    algo: {gamma: 0.995}
  hopper-cpu:
    num_envs: 32
    algo: {rollout_steps: 128, precondition: true, epochs: 2, lr: 2.25e-3, gae_lambda: 0.975, clip_range: 0.19}
  hopper-accelerator:
    # A step on a GPU takes about as long for a thousand envs as for one. Its learning was checked on a CPU; its speed
    # has not been measured on a GPU.
    num_envs: 1024
    total_steps: 10_000_000
    algo: {rollout_steps: 128, batch_size: 4096, epochs: 8, gae_lambda: 0.98}
  halfcheetah:
    algo: {gamma: 0.98, log_std_init: -0.7}
  halfcheetah-cpu:
    num_envs: 128
    total_steps: 5_000_000
    algo: {rollout_steps: 32, batch_size: 1024, precondition: true, epochs: 2, lr: 2e-3}
  walker2d:
    algo: {rollout_steps: 128, batch_size: 1024, log_std_init: -0.5}
  walker2d-cpu:
    total_steps: 10_000_000
    algo: {precondition: true, epochs: 2, lr: 2e-3}
  ant:
    num_envs: 128
    total_steps: 8_000_000
    algo: {rollout_steps: 32, batch_size: 1024, epochs: 2, lr: 1.5e-3, precondition: true, gamma: 0.98, log_std_init: -1}
  humanoid:
    num_envs: 128
    total_steps: 6_000_000
    algo:
      rollout_steps: 32
      batch_size: 1024
      epochs: 2
      lr: 1.5e-3
      precondition: true
      gamma: 0.98
      log_std_init: -1.5
      scale_actions: false
  halfcheetah-accelerator, walker2d-accelerator, ant-accelerator, humanoid-accelerator:
    # experiments/gpu_presets.py trains these on a CPU. Their speed has not been measured on a GPU.
    num_envs: 1024
    total_steps: 30_000_000
    algo: {rollout_steps: 32, batch_size: 4096}
  cartpole:
    # With a shorter horizon, one seed in five lets the cart drift off.
    total_steps: 300_000
    algo: {lr: 2e-3, gamma: 0.995, gae_lambda: 0.98, entropy_coef: 0.01}
  acrobot:
    # At a lower rate it settles for a slower swing.
    algo: {lr: 3e-3, gamma: 0.98}
  pendulum:
    total_steps: 1_500_000
    algo: {gamma: 0.95, epochs: 8, scale_actions: false}
  mountaincar:
    total_steps: 2_000_000
    algo: {rollout_steps: 16, batch_size: 256, gae_lambda: 0.98}
  gymnax/*-MinAtar:
    total_steps: 2_000_000
    algo: {entropy_coef: 0.01}
  cartpole-force:
    num_envs: 256
    total_steps: 2_000_000
    algo: {hidden: [32, 32], activation: elu, rollout_steps: 32, batch_size: 1024, epochs: 2, lr: 3e-3, log_std_init: -0.5}
  cartpole-camera:
    num_envs: 32
    total_steps: 30_000
    algo:
      hidden: []
      center_images: true
      rollout_steps: 16
      batch_size: 64
      epochs: 2
      lr: 3e-4
      gamma: 0.95
      gae_lambda: 0.9
      log_std_init: -1
  humanoid-run:
    num_envs: 256
    total_steps: 8_000_000
    algo: {hidden: [128, 128], activation: elu, rollout_steps: 32, batch_size: 1024, epochs: 3, lr: 6e-4, log_std_init: -1}
  g1-flat, g1-rough:
    # With less entropy or a narrower start, the robot settles for standing still. With more, the spread runs away.
    num_envs: 256
    total_steps: 8_000_000
    algo:
      hidden: [128, 64]
      activation: elu
      rollout_steps: 32
      batch_size: 1024
      epochs: 2
      lr: 2e-3
      precondition: true
      gamma: 0.97
      entropy_coef: 0.008
      log_std_init: -0.3
      scale_actions: false
      actor_obs: [policy]
      critic_obs: [critic]
  g1-rough:
    num_envs: 512
    total_steps: 24_000_000
    algo: {batch_size: 2048, lr: 1.4e-3, gamma: 0.98}
  go1-flat, go1-rough:
    num_envs: 256
    total_steps: 5_000_000
    algo:
      hidden: [128, 128]
      activation: elu
      rollout_steps: 24
      batch_size: 1024
      epochs: 3
      lr: 1.5e-3
      gamma: 0.97
      gae_lambda: 0.9
      log_std_init: -0.7
      scale_actions: false
      actor_obs: [policy]
      critic_obs: [critic]
  go1-rough:
    total_steps: 10_000_000
    algo:
      epochs: 2
      lr: 2e-3
      precondition: true
      gamma: 0.98
      entropy_coef: 0.002
      actor_obs: [policy, scan]
      critic_obs: [critic, scan]
  go1-flat-accelerator, go1-rough-accelerator:
    # Playground's settings for its Go1, as in playground.yaml. They have not been run, on a GPU or at all.
    num_envs: 8192
    total_steps: 200_000_000
    algo:
      hidden: [512, 256, 128]
      rollout_steps: 20
      batch_size: 5120
      epochs: 4
      lr: 3e-4
      anneal_lr: false
      precondition: false
      gamma: 0.97
      gae_lambda: 0.95
      clip_range: 0.3
      max_grad_norm: 1
      entropy_coef: 0.01
      action_penalty: 0.005
  shadow-cube:
    num_envs: 512
    total_steps: 30_000_000
    algo:
      hidden: [128, 128]
      activation: elu
      rollout_steps: 32
      batch_size: 2048
      epochs: 2
      lr: 1.2e-3
      precondition: true
      gamma: 0.98
      gae_lambda: 0.9
      entropy_coef: 0.002
      log_std_init: -0.5
a2c:
  "*":
    num_envs: 64
    total_steps: 2_000_000
    algo: {rollout_steps: 8, lr: 2e-3, anneal_lr: true, normalize_obs: true, normalize_reward: true, scale_actions: true}
  cartpole:
    total_steps: 1_000_000
  acrobot:
    total_steps: 4_000_000
    algo: {rollout_steps: 16, lr: 1e-2, gamma: 0.98, gae_lambda: 0.95, entropy_coef: 0.01}
  g1-flat, g1-rough, go1-flat: &privileged
    algo: {actor_obs: [policy], critic_obs: [critic]}
  go1-rough: &scanning
    algo: {actor_obs: [policy, scan], critic_obs: [critic, scan]}
dqn:
  "*":
    num_envs: 16
    total_steps: 200_000
    algo:
      lr: 2e-3
      anneal_lr: true
      rollout_steps: 1
      gradient_steps: 4
      batch_size: 128
      buffer_size: 100_000
      learning_starts: 1_000
      target_interval: 600
      epsilon_end: 0.07
      exploration_fraction: 0.2
      n_steps: 3
      double_q: true
      normalize_obs: true
  cartpole:
    # With shorter returns, or a buffer that forgets the early falls, the score comes and goes.
    algo: {lr: 1e-3, n_steps: 10, buffer_size: 200_000, target_interval: 300, exploration_fraction: 0.5}
  acrobot:
    num_envs: 64
    total_steps: 1_600_000
    algo:
      precondition: true
      gradient_steps: 1
      batch_size: 256
      n_steps: 5
      buffer_size: 400_000
      target_interval: 8_000
      epsilon_end: 0.05
      exploration_fraction: 0.1
  mountaincar:
    # Values start too high, so the greedy policy seeks out what it has not seen. A slow target keeps them so until it
    # has found the goal: with target_interval 600, most seeds never do.
    total_steps: 600_000
    algo:
      precondition: true
      gradient_steps: 1
      gamma: 0.995
      n_steps: 5
      buffer_size: 50_000
      target_interval: 4_000
      epsilon_end: 0.005
      exploration_fraction: 0.03
  gymnax/*-MinAtar:
    total_steps: 500_000
    algo: {lr: 1e-3, gradient_steps: 1, target_interval: 2_000}
pqn:
  "*":
    num_envs: 64
    total_steps: 1_000_000
    algo: {lr: 1e-3, anneal_lr: true, batch_size: 128, epochs: 4, q_lambda: 0.9, exploration_fraction: 0.2, normalize_obs: true}
  gymnax/*-MinAtar:
    num_envs: 128
    total_steps: 3_000_000
    algo: {hidden: [], batch_size: 256, epochs: 2, q_lambda: 0.65, exploration_fraction: 0.1}
sac:
  "*": &actor_critic
    num_envs: 16
    total_steps: 300_000
    algo: {lr: 1e-3, anneal_lr: true, gradient_steps: 8, hidden: [128, 128], learning_starts: 5_000, tau: 0.01}
  pendulum: &pendulum
    num_envs: 8
    total_steps: 30_000
    algo:
      lr: 3e-3
      gradient_steps: 4
      hidden: [64, 64]
      batch_size: 128
      buffer_size: 100_000
      learning_starts: 1_000
      gamma: 0.98
      tau: 0.02
  hopper, halfcheetah, walker2d, ant, humanoid:
    total_steps: 1_000_000
    algo:
      layer_norm: true
      precondition: true
      kernel_decay: 0.1
      decay_last_layer: false
      replay_reward_scale: 0.1
      temperature: 0.01
      gradient_steps: 1
      learning_starts: 10_000
      buffer_size: 250_000
      n_steps: 3
      tau: 0.04
      normalize_obs: true
  hopper:
    # With a shorter horizon, some seeds run so fast that they fall.
    algo: {gamma: 0.995, n_steps: 5, tau: 0.02, buffer_size: 500_000, actor_interval: 2}
  halfcheetah:
    # It never falls, so it needs no second critic to make it cautious.
    algo: {gamma: 0.98, n_steps: 1, num_critics: 1}
  walker2d:
    algo: {tau: 0.03, target_entropy_per_dim: -0.5}
  ant:
    # Most of its observation is contact forces that are nearly always zero, and standardising would magnify them. With
    # less entropy, it stands still for much of the run.
    algo: {gamma: 0.98, normalize_obs: false, temperature: 0.002, target_entropy_per_dim: -0.5, buffer_size: 500_000}
  humanoid:
    # Preconditioning its 348 inputs doubles the time, and gained nothing.
    num_envs: 32
    algo:
      gradient_steps: 3
      gamma: 0.98
      tau: 0.03
      precondition: false
      target_entropy_per_dim: -0.5
      buffer_size: 300_000
  g1-flat, g1-rough, go1-flat: *privileged
  go1-rough: *scanning
td3:
  "*": *actor_critic
  pendulum: *pendulum
  g1-flat, g1-rough, go1-flat: *privileged
  go1-rough: *scanning
