# The best return per second. For each algorithm, `default` applies first, then the env's section, then, on a GPU or
# TPU, `ENV-accelerator`.
ppo:
  default:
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
    total_steps: 3_000_000
