"""A sweep from Python, and a plot of the return against the learning rate in sweep.png.

python experiments/examples/sweep.py
"""

import numpy as np
from matplotlib.figure import Figure

import jaxrl

rates = np.geomspace(1e-5, 1e-2, 4)
result = jaxrl.Trainer("cartpole", num_seeds=3, total_steps=20_000, sweep={"algo.lr": rates}).run()
groups = result.summary["groups"]

figure = Figure(layout="constrained")
axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="return: IQM and 95% interval")
axes.plot(rates, [group["iqm"] for group in groups], "o-")
axes.fill_between(rates, *np.transpose([group["ci"] for group in groups]), alpha=0.2)
figure.savefig("sweep.png")
