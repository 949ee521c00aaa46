format: 3
env:
  name: tests.upgrades.own:Pincer
  mass_scale:
  - 1.0
  - 1.0
  friction_scale:
  - 1.0
  - 1.0
  push_every: 0
  push_speed: 0.5
  reset_noise_scale: 0.0
  max_episode_steps: 10
  terrain: py(make('jaxrl.envs.terrain:Terrain', seed=3, scale=1.0))
  frame_stack: 2
  action_repeat: 2
algo:
  name: tests.upgrades.own:Taught
  lr: 0.002
  anneal_lr: true
  gamma: 0.99
  hidden:
  - 4
  rollout_steps: 4
  normalize_obs: true
  use_action_mask: true
  network: ''
  optimizer: ''
  actor_obs: []
  layer_norm: false
  precondition: true
  gae_lambda: 0.95
  entropy_coef: 0.0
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
  teacher: 'py(make(''jaxrl:Policy'', network=make(''jaxrl.networks.actor_critic:ActorCritic'',
    hidden=(4,), action_shape=(1,), choices=(), activation=''tanh'', actor_obs=(),
    critic_obs=(), center_images=False, layer_norm=False, parent=None, name=None),
    layout=make(''jaxrl.envs.observations:Layout'', parts=(make(''jaxrl.envs.observations:Part'',
    path=(), kind=''vector'', shape=(3,), dtype=''float32'', low=0, high=1),)), params={''params'':
    {''actor'': {''Dense_0'': {''bias'': jax_array([-0.005989999044686556, 0.005900362506508827,
    -0.005958410445600748, 0.0033055131789296865], ''float32''), ''kernel'': jax_array([[-0.43778079748153687,
    0.38160327076911926, -1.1793174743652344, -0.5068244338035583], [-1.1634509563446045,
    -0.40678149461746216, 0.0025568241253495216, 0.7024526596069336], [-0.14037910103797913,
    1.2876200675964355, 0.2579518258571625, 0.5066530108451843]], ''float32'')}, ''Dense_1'':
    {''bias'': jax_array([-0.007294337265193462], ''float32''), ''kernel'': jax_array([[0.0035253509413450956],
    [-0.005201640073210001], [-0.0013192740734666586], [-0.003425327828153968]], ''float32'')}},
    ''critic'': {''Dense_0'': {''bias'': jax_array([0.010328688658773899, 0.010367137379944324,
    -0.010283730924129486, -0.010386656038463116], ''float32''), ''kernel'': jax_array([[-0.6118388175964355,
    0.47354188561439514, -1.1104114055633545, 0.40081480145454407], [-1.2286131381988525,
    -0.33315593004226685, 0.5679808259010315, 0.14120963215827942], [-0.10440568625926971,
    1.2854387760162354, 0.5717834830284119, -0.14107047021389008]], ''float32'')},
    ''Dense_1'': {''bias'': jax_array([-0.01027210894972086], ''float32''), ''kernel'':
    jax_array([[-0.6756144165992737], [-0.528255045413971], [0.467231422662735], [0.1914292722940445]],
    ''float32'')}}, ''log_std'': jax_array([0.0009076972492039204], ''float32'')}},
    obs_moments=make(''jaxrl.algorithms.parts.normalizers:Moments'', mean=jax_array([-0.45372286438941956,
    -0.0022528674453496933, 0.47975456714630127], ''float32''), var=jax_array([0.4604359567165375,
    0.3336945176124573, 9.200536727905273], ''float32''), batches=jax_array(8, ''int32'')),
    to_env=make(''jaxrl.envs.actions:ActionMap'', kind=''clip'', low=jax_array([-2.0],
    ''float32''), high=jax_array([2.0], ''float32''), integer_type=None), masked_choices=()))'
preset: fast
seed: 0
num_seeds: 1
total_steps: 32
num_envs: 2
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
wrappers:
- env.action_repeat
- env.frame_stack
