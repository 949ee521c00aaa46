"""Trains a task on several seeds, and scores each policy in Gymnasium's own env.

python experiments/gymnasium_scores.py hopper --plot hopper.png
python experiments/gymnasium_scores.py cartpole preset=sb3 total_steps=1e5
"""

import argparse
from collections.abc import Callable

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxrl

GYMNASIUM_NAMES = {"hopper": "Hopper-v5", "cartpole": "CartPole-v1"}


def score(name: str, policy: Callable[[np.ndarray], np.ndarray], episodes: int = 30) -> float:
    """The mean return of deterministic episodes, each with its own seed."""
    env, total = gymnasium.make(name), 0.0
    for seed in range(episodes):
        (obs, _), done = env.reset(seed=seed), False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, done = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env", choices=GYMNASIUM_NAMES)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=5, help="seeds 0 to this, less one")
    parser.add_argument("--plot", help="a PNG file for the learning curves")
    args = parser.parse_intermixed_args()
    settings = dict(word.split("=", 1) for word in args.settings)

    figure, scores = Figure(figsize=(7, 3.6), layout="constrained"), []
    axes = figure.subplots()
    print(f"| seed | return in {GYMNASIUM_NAMES[args.env]} | in jaxrl's env | training, s |\n|---|---|---|---|")
    for seed in range(args.seeds):
        result = jaxrl.Trainer(args.env, seed=seed, **settings).run()
        summary, metrics = result.summary, result.metrics
        scores.append(score(GYMNASIUM_NAMES[args.env], result.policy()))
        own = summary["members"][0]["eval_return"]
        print(f"| {seed} | {scores[-1]:.0f} | {own:.0f} | {summary['train_seconds']:.1f} |", flush=True)
        axes.plot(metrics["wall_seconds"][0] - summary["compile_seconds"], metrics["train/return"][0], linewidth=1)
    # The interquartile mean leaves out the best and the worst quarter: of five seeds, one at each end.
    print(f"\nIQM {stats.trim_mean(scores, 0.25):.0f}, lowest {min(scores):.0f}, highest {max(scores):.0f}")
    if args.plot:
        axes.set(title=f"{args.env}, {args.seeds} seeds", xlabel="seconds of training", ylabel="return while exploring")
        axes.grid(alpha=0.3)
        figure.savefig(args.plot, dpi=100)


if __name__ == "__main__":
    main()
