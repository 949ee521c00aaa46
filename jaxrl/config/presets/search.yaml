# What `jaxrl tune` searches by default. All are float settings, so that every trial shares one compiled program. A
# setting that has no effect on the env or the network at hand, such as log_std_init for discrete actions, is left out.
any:
  "*":
    algo:
      lr: log(1e-4,1e-2)
      gamma: choice(0.9,0.95,0.98,0.99,0.995,0.999)
ppo:
  "*":
    algo:
      gae_lambda: uniform(0.8,0.99)
      clip_range: uniform(0.1,0.4)
      entropy_coef: log(1e-4,5e-2)
      kernel_decay: uniform(0,0.3)
      log_std_init: uniform(-2,0.5)
a2c:
  "*":
    algo:
      gae_lambda: uniform(0.8,1)
      entropy_coef: log(1e-5,3e-2)
      log_std_init: uniform(-2,0.5)
dqn:
  "*":
    algo:
      epsilon_end: log(0.005,0.2)
      exploration_fraction: log(0.02,0.6)
pqn:
  "*":
    algo:
      epsilon_end: log(0.005,0.2)
      exploration_fraction: log(0.02,0.6)
      q_lambda: uniform(0.5,0.95)
sac:
  "*":
    algo:
      tau: log(0.002,0.05)
      temperature: log(0.003,1)
      target_entropy_per_dim: uniform(-2,0)
td3:
  "*":
    algo:
      tau: log(0.002,0.05)
      exploration_noise: log(0.03,0.5)
      target_noise: uniform(0.05,0.4)
