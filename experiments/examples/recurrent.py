"""CartPole with its velocities hidden, which takes a memory: PPO with a GRU beside the plain network.

python experiments/examples/recurrent.py
"""

from gymnasium import spaces

import jaxrl

CARTPOLE = jaxrl.Trainer("cartpole").env


class BlindCartPole(jaxrl.Env):
    """Sees only the cart's position and the pole's angle."""

    observation_space = spaces.Box(-5, 5, (2,))
    action_space = CARTPOLE.action_space

    def reset(self, key):
        state, obs = CARTPOLE.reset(key)
        return state, obs[::2]

    def step(self, key, state, action):
        state, timestep = CARTPOLE.step(key, state, action)
        return state, timestep.replace(obs=timestep.obs[::2])


if __name__ == "__main__":
    result = jaxrl.Trainer(BlindCartPole(), num_seeds=5, sweep={"algo.memory_size": [0, 32]}).run()
    for group in result.summary["groups"]:
        print(group["overrides"], "IQM:", group["iqm"], "95% interval:", group["ci"])
