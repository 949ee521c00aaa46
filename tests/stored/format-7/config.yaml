format: 7
env:
  name: track
  mass_scale:
  - 0.85
  - 1.15
  friction_scale:
  - 0.3
  - 1.2
  push_every: 100
  push_speed: 0.39
  reset_noise_scale: 0.1
  max_episode_steps: 500
  obs_noise_scale: 1.0
  robot: /tmp/robot/robot.xml
  up: z
  forward: x
  joints:
  - n84_joint
  - n37_joint
  - n20_joint
  - n5_joint
  - n85_joint
  - n16_joint
  - n82_joint
  - n55_joint
  - n39_joint
  - n96_joint
  - n67_joint
  - n13_joint
  held: []
  feet:
  - n20
  - n16
  - n39
  - n13
  pose:
  - 0.0014
  - -0.7847
  - -1.5733
  - -0.0014
  - 0.7847
  - 1.5733
  - 0.0014
  - 0.7847
  - -1.5733
  - -0.0014
  - 0.7847
  - 1.5733
  stiffness:
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  - 28.4
  damping:
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  - 0.947
  action_scale:
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  - 0.3
  simplify: true
  max_joint_speed: []
  max_latency_ms: 20
  servo_spread: 0.15
  bias_scale: 1.0
  history: 0
  torque_weight: 0.1
  action_rate_weight: 0.01
  motion: /tmp/robot/sway.npz
  fps: null
  bodies:
  - trunk
  - n37
  - n20
  - n85
  - n16
  - n55
  - n39
  - n67
  - n13
  max_height_error: 0.15
  position_weight: 1.5
  orientation_weight: 1.0
  velocity_weight: 1.0
  base_orientation_weight: 0.5
  base_velocity_weight: 0.5
  fall_weight: 50.0
algo:
  name: ppo
  lr: 0.03
  anneal_lr: true
  gamma: 0.97
  hidden:
  - 2
  rollout_steps: 8
  normalize_obs: true
  cap_outliers: true
  use_action_mask: true
  network: ''
  optimizer: ''
  actor_obs:
  - policy
  layer_norm: false
  precondition: false
  memory_size: 0
  sequence_steps: 16
  gae_lambda: 0.85
  entropy_coef: 0.008
  value_coef: 0.5
  max_grad_norm: 0.5
  kernel_decay: 0.05
  log_std_init: -0.7
  zero_first_values: true
  scale_actions: false
  normalize_advantage: true
  min_advantage_std: 0.0
  normalize_reward: true
  activation: elu
  critic_obs:
  - critic
  center_images: false
  batch_size: 8
  epochs: 1
  clip_range: 0.2
  clip_value: false
  action_penalty: 0.003
  adapt_lr: false
  kl_target: 0.01
  target_kl: null
  symmetry: auto
preset: fast
seed: 0
num_seeds: 1
total_steps: 64
num_envs: 2
stagger: false
device: cpu
num_devices: auto
physics: mujoco
eval_episodes: 2
eval_every: 0
checkpoint_every: 5m
log: none
debug: false
auto:
  settings:
  - device
  machine: cpu Linux x86_64
