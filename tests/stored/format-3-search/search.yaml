format: 3
env:
  name: cartpole
  max_episode_steps: 500
algo:
  name: ppo
  lr: 0.002
  anneal_lr: true
  gamma: 0.995
  hidden:
  - 4
  rollout_steps: 4
  normalize_obs: true
  use_action_mask: true
  network: ''
  optimizer: ''
  actor_obs: []
  layer_norm: false
  precondition: false
  gae_lambda: 0.98
  entropy_coef: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
  log_std_init: 0.0
  scale_actions: true
  normalize_advantage: true
  normalize_reward: true
  memory_size: 0
  sequence_steps: 16
  activation: tanh
  critic_obs: []
  center_images: false
  batch_size: 8
  epochs: 1
  clip_range: 0.2
  clip_value: false
  action_penalty: 0.0
  adapt_lr: false
  kl_target: 0.01
  symmetry: auto
preset: fast
num_envs: 2
eval_episodes: 2
total_steps: 72
budget: '5'
objective: mean
num_seeds: 3
parallel: auto
num_devices: auto
seed: 0
space:
  algo:
    lr: log(0.0001,0.01)
    gamma: choice(0.9,0.95,0.98,0.99,0.995,0.999)
    gae_lambda: uniform(0.8,0.99)
    clip_range: uniform(0.1,0.4)
    entropy_coef: log(1e-05,0.03)
