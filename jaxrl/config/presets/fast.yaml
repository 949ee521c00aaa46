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
  unlisted:
    # For an env that has no section below, and is no robot. experiments/general.py scores it.
    algo: {zero_first_values: true}
  unlisted-choices:
    # Without either, some seeds settle on the first thing that pays.
    algo: {entropy_coef: 0.01, min_advantage_std: 0.1}
  unlisted-cpu:
    algo: {precondition: true, epochs: 2, lr: 2e-3}
  robot:
    # robots.py adds the steps, the discount, the rollout, the minibatch, the layers and the entropy bonus.
    num_envs: 128
    stagger: true
    algo:
      activation: elu
      precondition: true
      epochs: 2
      lr: 2e-3
      kernel_decay: 0.1
      gae_lambda: 0.85
      action_penalty: 0.002
      log_std_init: -0.5
      zero_first_values: true
  hopper:
    # Short rollouts, a lower gae_lambda or a narrower start leave some seeds standing still for a return of 1000. A
    # lower gamma leaves some running so fast that they fall.
    num_envs: 32
    total_steps: 700_000
    algo:
      rollout_steps: 128
      batch_size: 512
      lr: 2.25e-3
      kernel_decay: 0.05
      gamma: 0.995
      gae_lambda: 0.975
      entropy_coef: 0.003
      action_penalty: 0.001
      log_std_init: 0
  halfcheetah:
    # With the robots' values, some seeds settle for a return near 2000.
    total_steps: 5_000_000
    algo:
      activation: tanh
      rollout_steps: 32
      batch_size: 1024
      kernel_decay: 0
      gae_lambda: 0.95
      entropy_coef: 0
      action_penalty: 0
      log_std_init: -0.7
  walker2d:
    algo: {lr: 3e-3, kernel_decay: 0.05, gae_lambda: 0.9}
  ant:
    total_steps: 2_600_000
    algo: {lr: 3e-3, entropy_coef: 0.004, log_std_init: -1}
  humanoid:
    total_steps: 1_800_000
    algo: {kernel_decay: 0.3, gamma: 0.98, entropy_coef: 0.003, log_std_init: -1.5, scale_actions: false}
  humanoid-run, playground/Humanoid*:
    algo: {gamma: 0.985, entropy_coef: 0.004, action_penalty: 0.001}
  shadow-cube:
    num_envs: 256
    total_steps: 20_000_000
    algo:
      hidden: [64, 64]
      rollout_steps: 16
      batch_size: 1024
      kernel_decay: 0.02
      gamma: 0.98
      entropy_coef: 0.003
      action_penalty: 0.001
  go1-flat, go1-rough, g1-flat, g1-rough, walk, walk-biped, track, track-biped:
    # With less entropy or more decay, some seeds settle for a shuffle.
    algo:
      lr: 2.5e-3
      kernel_decay: 0.05
      entropy_coef: 0.015
      action_penalty: 0.004
      scale_actions: false
      actor_obs: [policy]
      critic_obs: [critic]
  walk, walk-biped:
    total_steps: 4_000_000
    eval_episodes: 10
  walk-biped:
    total_steps: 15_000_000
  track, track-biped:
    total_steps: 3_000_000
    eval_episodes: 20
    stagger: false
    algo: {lr: 2e-3, entropy_coef: 0.008, action_penalty: 0.003, log_std_init: -0.7}
  track-biped:
    num_envs: 256
    total_steps: 12_000_000
    algo: {batch_size: 1024}
  go1-flat:
    total_steps: 2_000_000
  go1-rough:
    total_steps: 3_000_000
    algo: {actor_obs: [policy, scan], critic_obs: [critic, scan]}
  g1-flat:
    total_steps: 3_500_000
    algo: {lr: 3e-3, kernel_decay: 0.03}
  g1-rough:
    total_steps: 10_000_000
    algo: {hidden: [64, 64], gamma: 0.98, entropy_coef: 0.008, action_penalty: 0.002}

  # Playground's tasks. None trains for more than three minutes.
  "playground/Acrobot*, playground/BallInCup, playground/Cartpole*, playground/Cheetah*, playground/Finger*, playground/Fish*, playground/Hopper*, playground/Pendulum*, playground/PointMass, playground/Reacher*, playground/Swimmer*, playground/Walker*":
    # Many of the Control Suite's rewards are sparse, and take wide noise to find.
    total_steps: 8_000_000
    algo: {kernel_decay: 0.03, gae_lambda: 0.95, log_std_init: 0.3}
  playground/BallInCup, playground/FingerSpin:
    algo: {gamma: 0.95}
  playground/FingerTurn*:
    algo: {gamma: 0.98, gae_lambda: 0.9}
  playground/FingerTurn*, playground/Reacher*, playground/Cheetah*, playground/Fish*, playground/Walker*, playground/Acrobot*:
    total_steps: 20_000_000
  playground/FingerTurnHard:
    num_envs: 512
    total_steps: 55_000_000
    algo: {batch_size: 2048, entropy_coef: 0.02}
  playground/FishSwim:
    num_envs: 256
    total_steps: 30_000_000
    algo: {batch_size: 2048, gamma: 0.995, log_std_init: 0}
  playground/CartpoleSwingupSparse:
    total_steps: 15_000_000
    algo: {rollout_steps: 64, batch_size: 2048, entropy_coef: 0.03, log_std_init: 0.7}
  playground/*Joystick*, playground/*GaitTracking:
    algo: {kernel_decay: 0.12, gamma: 0.975}
  playground/Go1Joystick*, playground/Spot*Joystick*, playground/Barkour*:
    # A large bonus against a large penalty holds the spread up. If it collapses, or with a longer horizon, a quadruped
    # stands still.
    algo: {lr: 1.5e-3, gamma: 0.96, entropy_coef: 0.04, action_penalty: 0.03}
  playground/Barkour*:
    algo: {gamma: 0.95, entropy_coef: 0.03, log_std_init: -0.8}
  playground/Go1*stand:
    total_steps: 16_000_000
    algo: {gamma: 0.97, entropy_coef: 0.01, action_penalty: 0.005, log_std_init: 0}
  playground/Panda*, playground/Aloha*:
    # Without the penalty, the gripper's action drifts so far past "open" that no noise closes it, and the cube stays.
    num_envs: 512
    algo: {batch_size: 1280, kernel_decay: 0, gae_lambda: 0.9, entropy_coef: 0.04, action_penalty: 0.04}
  playground/Panda*, playground/AlohaHandOver, playground/Go1JoystickFlat*:
    total_steps: 10_000_000
  playground/PandaOpenCabinet:
    total_steps: 20_000_000
  playground/Apollo*, playground/Barkour*, playground/G1*Flat*, playground/T1*Flat*, playground/Op3*, playground/Spot*, playground/PandaRobotiq*:
    total_steps: 6_000_000
  playground/Berkeley*Rough*, playground/*Getup, playground/*CubeR*, playground/AlohaSingle*:
    total_steps: 3_000_000
  playground/SpotGetup:
    num_envs: 256
    total_steps: 24_000_000
    algo: {batch_size: 1024, gamma: 0.97, entropy_coef: 0.03, action_penalty: 0.015, log_std_init: 0}
  playground/Berkeley*Flat*:
    total_steps: 15_000_000
  playground/G1*Rough*, playground/T1*Rough*:
    total_steps: 1_500_000
  playground/Apollo*, playground/Berkeley*, playground/G1*, playground/Go1*, playground/T1*, playground/*CubeR*, privileged-state: &with_state
    algo: {actor_obs: [state], critic_obs: [privileged_state]}
  playground/SpotFlatTerrainJoystick: &only_state
    algo: {actor_obs: [state], critic_obs: [state]}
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
  cartpole-camera-accelerator:
    num_envs: 512
    total_steps: 2_000_000
    algo: {batch_size: 1024}
  images:
    # PPO's published settings for Atari. Normalised rewards stand in for clipped ones.
    num_envs: 8
    total_steps: 10_000_000
    algo:
      hidden: []
      rollout_steps: 128
      batch_size: 256
      lr: 2.5e-4
      clip_range: 0.1
      entropy_coef: 0.01
  own-optimizer: &own_optimizer
    # This replaces the preconditioning of any section above, which would change an optimiser that the user brings.
    algo: {precondition: false, kernel_decay: 0, epochs: 4, lr: 1e-3}
distill:
  "*":
    algo: {value_coef: 0.1}
  own-optimizer: *own_optimizer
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
  g1-flat, g1-rough, go1-flat, walk, walk-biped, track, track-biped: &privileged
    algo: {actor_obs: [policy], critic_obs: [critic]}
  go1-rough: &scanning
    algo: {actor_obs: [policy, scan], critic_obs: [critic, scan]}
  playground/Apollo*, playground/Berkeley*, playground/G1*, playground/Go1*, playground/T1*, playground/*CubeR*, privileged-state: *with_state
  playground/SpotFlatTerrainJoystick: *only_state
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
    # less entropy, it stands still for much of the run. Its steps cost little beside an update, so it takes many.
    num_envs: 64
    total_steps: 4_000_000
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
  g1-flat, g1-rough, go1-flat, walk, walk-biped, track, track-biped: *privileged
  go1-rough: *scanning
  playground/Apollo*, playground/Berkeley*, playground/G1*, playground/Go1*, playground/T1*, playground/*CubeR*, privileged-state: *with_state
  playground/SpotFlatTerrainJoystick: *only_state
td3:
  "*": *actor_critic
  pendulum: *pendulum
  g1-flat, g1-rough, go1-flat, walk, walk-biped, track, track-biped: *privileged
  go1-rough: *scanning
  playground/Apollo*, playground/Berkeley*, playground/G1*, playground/Go1*, playground/T1*, playground/*CubeR*, privileged-state: *with_state
  playground/SpotFlatTerrainJoystick: *only_state
