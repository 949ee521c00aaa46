# The best return per second. For each algorithm, `default` applies first, then the env's section, then, on a GPU or
# TPU, `ENV-accelerator`.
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
  hopper:
    # Short rollouts or a lower gae_lambda leave some seeds standing still for a return of 1000. A lower gamma leaves
    # some running so fast that they fall.
    num_envs: 32
    total_steps: 2_000_000
    algo:
      rollout_steps: 256
      gamma: 0.995
      gae_lambda: 0.98
  hopper-accelerator:
    # An MJX step takes about as long for a thousand envs as for one. Its learning was checked on a CPU; its speed has
    # not been measured on a GPU.
    num_envs: 1024
    total_steps: 10_000_000
    algo:
      rollout_steps: 128
      batch_size: 4096
      epochs: 8
  cartpole:
    total_steps: 300_000
